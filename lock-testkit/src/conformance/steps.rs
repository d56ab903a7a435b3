//! What many cases do.

use std::sync::Arc;
use std::time::Duration;

use lock_core::backend::{Acquisition, Claim};
use lock_core::{LockBackend, LockManager};
use tokio::runtime::{Builder, Runtime};

/// Long enough that it never runs out during a case.
pub(super) const LONG: Duration = Duration::from_mins(1);

/// A lease that a case waits out.
pub(super) const SHORT: Duration = Duration::from_millis(300);

/// How long a case waits for something that should happen at once, on a busy machine.
pub(super) const EVENTUALLY: Duration = Duration::from_secs(20);

pub(super) type Backend = Arc<dyn LockBackend>;

pub(super) fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("a tokio runtime")
}

/// Acquires, and gives the fencing token.
pub(super) async fn grant(backend: &Backend, claim: &Claim) -> u64 {
    match backend.acquire(claim).await.unwrap() {
        Acquisition::Granted { fence } => fence,
        other => panic!("expected a grant, got {other:?}"),
    }
}

/// Takes or keeps a place, and gives its ticket.
pub(super) async fn enqueue(backend: &Backend, claim: &Claim, place: Duration) -> u64 {
    match backend.acquire(&claim.with_place(Some(place))).await.unwrap() {
        Acquisition::Queued { ticket, .. } => ticket,
        other => panic!("expected a place in the queue, got {other:?}"),
    }
}

pub(super) async fn is_busy(backend: &Backend, claim: &Claim) -> bool {
    backend.acquire(claim).await.unwrap() == Acquisition::Busy
}

pub(super) async fn is_free(locks: &LockManager, key: &str) -> bool {
    let Some(guard) = locks.lock(key).try_acquire().await.unwrap() else { return false };
    guard.release().await.unwrap();
    true
}
