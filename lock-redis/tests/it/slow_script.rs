//! Before Redis 7.2, the server's clock runs on during a script.

use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::backend::{Acquisition, Claim, Revocation};
use lock_core::{LockBackend, Mode};
use lock_redis::RedisBackend;
use lock_testkit::RedisServer;

use crate::support::{Admin, LONG, eventually};

/// It ends during the slow release. On a slow machine it may end before, and a test then passes.
const BRIEF: Duration = Duration::from_millis(80);

struct Stage {
    _server: RedisServer,
    backend: RedisBackend,
    admin: Admin,
    /// Its release takes a long time, since its group is full of members that have lapsed.
    slow: Claim,
}

impl Stage {
    async fn set() -> Self {
        let server = RedisServer::start().await.unwrap();
        let backend = RedisBackend::connect(server.url()).await.unwrap();
        let [slow, other] = [(); 2].map(|()| Claim::new("slow", Mode::Shared, LONG));
        // Together, since after many lone calls the next would not wait for company.
        tokio::try_join!(backend.acquire(&slow), backend.acquire(&other)).unwrap();
        let mut admin = Admin(server.connection().await.unwrap());
        let fill = "local expiries = redis.call('KEYS', '*expiries')[1]
            for member = 1, 50000 do redis.call('ZADD', expiries, 1, member) end";
        redis::cmd("EVAL").arg(fill).arg(0).exec_async(&mut admin.0).await.unwrap();
        Self { _server: server, backend, admin, slow: slow.with_patience(LONG) }
    }

    /// Sends `call` in one batch with the slow release, and behind it.
    async fn late_in_a_script<T>(&self, call: impl Future<Output = T>) -> T {
        let (released, answer) = tokio::join!(biased; self.backend.release(&self.slow), call);
        released.unwrap();
        answer
    }

    async fn now(&self) -> u64 {
        let (seconds, micros): (u64, u64) = self.admin.ask("TIME").await;
        seconds * 1000 + micros / 1000
    }

    async fn time_left(&self) -> u64 {
        self.admin.ask("PTTL lock:k").await
    }
}

#[tokio::test]
async fn a_permit_that_is_handed_over_as_its_group_lapses_still_excludes() {
    let stage = Stage::set().await;
    let permit = |ttl| Claim::new("k", Mode::Permits(2), ttl).with_patience(LONG);
    let (leaving, lapsing) = (permit(LONG), permit(BRIEF));
    let waiting = permit(LONG).with_place(Some(LONG));
    for claim in [&leaving, &lapsing, &waiting] {
        stage.backend.acquire(claim).await.unwrap();
    }
    stage.late_in_a_script(stage.backend.release(&leaving)).await.unwrap();
    let writer = Claim::new("k", Mode::Exclusive, LONG);
    assert_eq!(stage.backend.acquire(&writer).await.unwrap(), Acquisition::Busy);
}

#[tokio::test]
async fn a_holder_keeps_its_whole_lease_when_another_joins_it() {
    let stage = Stage::set().await;
    let reader = |ttl| Claim::new("k", Mode::Shared, ttl).with_patience(LONG);
    stage.backend.acquire(&reader(LONG)).await.unwrap();
    // The order of the two readings makes the first sum too small, if anything, and the second too large.
    let before = stage.now().await + stage.time_left().await;
    let joined = stage.late_in_a_script(stage.backend.acquire(&reader(LONG / 2))).await;
    assert!(matches!(joined, Ok(Acquisition::Granted { .. })), "{joined:?}");
    let after = stage.time_left().await + stage.now().await;
    assert!(after >= before, "the lease lost {} ms", before - after);
}

#[tokio::test]
async fn a_forced_release_as_a_group_lapses_leaves_no_key_for_ever() {
    let Stage { backend, admin, slow, .. } = &Stage::set().await;
    let readers = [LONG, LONG, BRIEF].map(|ttl| Claim::new("k", Mode::Shared, ttl));
    try_join_all(readers.iter().map(|claim| backend.acquire(claim))).await.unwrap();
    for (claim, min_hold) in readers.iter().zip([LONG, BRIEF]) {
        backend.release(&claim.with_min_hold(min_hold)).await.unwrap();
    }
    // A forced release begins with a look at its key, so the slow one must too.
    let slow = async { backend.inspect("k").await.and(backend.release(slow).await) };
    tokio::try_join!(biased; slow, backend.revoke("k", Revocation::Graceful)).unwrap();
    let is_gone = async || admin.keys().await.iter().all(|name| name.contains("slow"));
    eventually("its keys lapse", is_gone).await;
}
