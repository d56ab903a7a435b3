//! Our locks, through each interface and with the default settings.

use std::time::Instant;

use lock_core::{LockError, LockManager, distributed_lock};

use crate::driver::{Lock, Turn};

pub(crate) async fn on_redis(url: &str) -> LockManager {
    LockManager::new(lock_connect::connect(url).await.unwrap())
}

/// Declares an entrant whose cycle is one annotated method.
macro_rules! annotated {
    ($name:ident, |$locks:ident, $turn:ident| $($option:tt)*) => {
        pub(crate) struct $name(pub(crate) LockManager);

        impl Lock for $name {
            async fn cycle(&self, turn: Turn) -> Option<Instant> {
                #[distributed_lock($($option)*, manager = $locks)]
                async fn locked($locks: &LockManager, $turn: Turn) -> Result<Option<Instant>, LockError> {
                    Ok($turn.work())
                }
                locked(&self.0, turn).await.unwrap()
            }
        }
    };
}

annotated!(Attribute, |locks, turn| key = "bench:{turn}");
annotated!(Shared, |locks, turn| key = "bench:{turn}", shared);
annotated!(Permits, |locks, turn| key = "bench:{turn}", permits = 100);
annotated!(TwoKeys, |locks, turn| keys = ["from:{turn}", "to:{turn}"]);
annotated!(ThousandKeys, |locks, turn| keys =
    (0..1000).map(|n| format!("bench:{turn}:{n}")).collect::<Vec<_>>());

pub(crate) struct Builder(pub(crate) LockManager);

impl Lock for Builder {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        self.0.lock(format!("bench:{turn}")).run(|_| async move { turn.work() }).await.unwrap()
    }
}

pub(crate) struct ReleasedGuard(pub(crate) LockManager);

impl Lock for ReleasedGuard {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let guard = self.0.lock(format!("bench:{turn}")).acquire().await.unwrap();
        let entered = turn.work();
        guard.release().await.unwrap();
        entered
    }
}

pub(crate) struct DroppedGuard(pub(crate) LockManager);

impl Lock for DroppedGuard {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let _guard = self.0.lock(format!("bench:{turn}")).acquire().await.unwrap();
        turn.work()
    }
}
