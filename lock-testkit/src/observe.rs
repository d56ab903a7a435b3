//! Ways for a test to see what has happened, without sleeping and hoping.

use std::mem::DropGuard;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lock_core::{LockError, LockRequest};
use tokio::task::JoinHandle;

/// Ample for anything that should happen within seconds, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(30);

/// Asks `holds` again and again until it is true.
///
/// # Panics
/// After 30 s, naming `what`.
///
/// # Cancel safety
/// The same as that of `holds`.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// A locked call whose body runs until it is stopped, and shows whether it still runs.
#[derive(Debug)]
pub struct Occupant {
    inside: Arc<AtomicBool>,
    call: JoinHandle<Result<(), LockError>>,
}

impl Occupant {
    /// Runs `request` in a task of its own, and waits until its body has started.
    ///
    /// # Panics
    /// If the call fails first.
    ///
    /// # Cancel safety
    /// The task runs on.
    pub async fn enter(request: LockRequest) -> Self {
        let (inside, (entered, entry)) =
            (Arc::new(AtomicBool::new(false)), tokio::sync::oneshot::channel());
        let leave = DropGuard::new(Arc::clone(&inside), |it| it.store(false, Ordering::SeqCst));
        let call = tokio::spawn(request.run(|_| async move {
            let leave = leave;
            leave.store(true, Ordering::SeqCst);
            let _ = entered.send(());
            std::future::pending().await
        }));
        if entry.await.is_err() {
            panic!("the body did not start: {:?}", call.await);
        }
        Self { inside, call }
    }

    /// Whether the body has yet to be dropped.
    pub fn is_inside(&self) -> bool {
        self.inside.load(Ordering::SeqCst)
    }

    /// Drops the call, as a caller that gives up would.
    pub fn abort(&self) {
        self.call.abort();
    }

    /// Waits until the body is stopped, and gives the call's error.
    ///
    /// # Panics
    /// After 30 s, or if the call was aborted.
    ///
    /// # Cancel safety
    /// The task runs on.
    pub async fn loss(self) -> LockError {
        let ended = tokio::time::timeout(PATIENCE, self.call).await.expect("the body runs on");
        ended.expect("the call was aborted").expect_err("the body never ends by itself")
    }
}
