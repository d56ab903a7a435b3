//! The store under test, and what its author says about it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use lock_core::backend::{Capabilities, Claim, OwnerToken};
use lock_core::{LockBackend, LockManager, Mode};

use super::steps::{Backend, LONG, SHORT};
use super::tap::{Tap, Waiting};
use crate::observe::eventually;

/// A store under test, and a way to make clients of it.
#[must_use]
pub struct Fixture {
    connect: Box<dyn Fn() -> LocalBoxFuture<'static, Backend>>,
    namespace: OwnerToken,
    pub(super) offers: Option<Capabilities>,
    pub(super) wakes: Option<bool>,
    pub(super) regains_places: bool,
    late_by: Duration,
    waiting: Waiting,
    _kept: Option<Box<dyn Any>>,
}

impl Fixture {
    /// Each client is a clone of `backend`.
    pub fn cloning(backend: impl LockBackend + Clone) -> Self {
        Self::connecting(move || std::future::ready(backend.clone()))
    }

    /// Each client is made by `connect`, as a separate process would make it.
    pub fn connecting<Connecting>(connect: impl Fn() -> Connecting + 'static) -> Self
    where
        Connecting: Future<Output: LockBackend> + 'static,
    {
        let connect = move || -> LocalBoxFuture<'static, Backend> {
            let connecting = connect();
            Box::pin(async { Arc::new(connecting.await) as Backend })
        };
        Self {
            connect: Box::new(connect),
            namespace: OwnerToken::random(),
            offers: None,
            wakes: None,
            regains_places: true,
            late_by: Duration::ZERO,
            waiting: Waiting::default(),
            _kept: None,
        }
    }

    /// States the kinds of lock, the queue and the inspection that the backend offers. The suite
    /// fails if its `capabilities()` say more or less.
    pub fn offering(self, capabilities: Capabilities) -> Self {
        Self { offers: Some(capabilities), ..self }
    }

    /// States whether waiters are told of their turn, or must poll.
    pub fn waking_waiters(self, wakes: bool) -> Self {
        Self { wakes: Some(wakes), ..self }
    }

    /// States whether a waiter whose place has lapsed gets its position back by presenting its
    /// ticket, as it does unless set. If not, it must go to the back under a new ticket.
    pub fn regaining_places(self, regains: bool) -> Self {
        Self { regains_places: regains, ..self }
    }

    /// States how much longer than asked a lease or a place may last, as in a store that counts
    /// whole seconds. Zero unless set, and at most 10 s.
    ///
    /// # Panics
    /// Past that limit.
    pub fn expiring_late_by(self, late_by: Duration) -> Self {
        assert!(late_by <= Duration::from_secs(10), "a lease may end at most 10 s late");
        Self { late_by, ..self }
    }

    /// Keeps a value, such as a throw-away server, until the case ends.
    pub fn keeping(self, value: impl Any) -> Self {
        Self { _kept: Some(Box::new((value, self._kept))), ..self }
    }

    pub(super) async fn backend(&self) -> Backend {
        (self.connect)().await
    }

    pub(super) async fn tap(&self) -> Tap {
        Tap::new(self.backend().await, self.waiting.clone())
    }

    pub(super) async fn manager(&self) -> LockManager {
        LockManager::builder(self.tap().await).wait(LONG).build()
    }

    pub(super) fn key(&self, name: &str) -> String {
        format!("{}:{name}", self.namespace)
    }

    pub(super) fn claim(&self, mode: Mode, ttl: Duration) -> Claim {
        Claim::new(self.key("k"), mode, ttl)
    }

    /// Sleeps until a lease of this length, granted just now, must have ended.
    pub(super) async fn outlast(&self, lease: Duration) {
        tokio::time::sleep(lease + SHORT + self.late_by).await;
    }

    /// Waits until this many of the managers' calls have been given a place and not yet the key.
    pub(super) async fn until_waiting(&self, calls: usize) {
        eventually("the waiters queue", async || self.waiting.count() == calls).await;
    }
}

impl fmt::Debug for Fixture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fixture").finish_non_exhaustive()
    }
}
