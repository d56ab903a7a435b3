//! Sits between a manager and the backend, so that a case can see waiters without inspection, and
//! lose replies without a network.

use std::collections::HashSet;
use std::sync::Arc;

use lock_core::backend::{
    Acquisition, Capabilities, Claim, Notices, OwnerToken, Release, Renewal, Revocation,
    async_trait,
};
use lock_core::{BackendError, LockBackend, LockInfo, StoreInfo};
use parking_lot::Mutex;

use super::steps::Backend;
use crate::faults::Call;

/// The owners whose last answer was a place in a queue.
#[derive(Clone, Default)]
pub(super) struct Waiting(Arc<Mutex<HashSet<OwnerToken>>>);

impl Waiting {
    pub(super) fn count(&self) -> usize {
        self.0.lock().len()
    }

    fn set(&self, claim: &Claim, waits: bool) {
        let mut owners = self.0.lock();
        if waits {
            owners.insert(claim.owner());
        } else {
            owners.remove(&claim.owner());
        }
    }
}

pub(super) struct Tap {
    backend: Backend,
    waiting: Waiting,
    /// The next reply to each of these is lost.
    losing: Mutex<Vec<Call>>,
}

impl Tap {
    pub(super) fn new(backend: Backend, waiting: Waiting) -> Self {
        Self { backend, waiting, losing: Mutex::default() }
    }

    pub(super) fn losing_one_reply_of_each_kind(self) -> Self {
        Self { losing: Mutex::new(vec![Call::Acquire, Call::Renew, Call::Release]), ..self }
    }

    fn deliver<T>(&self, call: Call, answer: T) -> Result<T, BackendError> {
        match self.losing.lock().extract_if(.., |lost| *lost == call).next() {
            Some(_) => Err(BackendError::new("the conformance suite lost this reply")),
            None => Ok(answer),
        }
    }
}

#[async_trait]
impl LockBackend for Tap {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        let answer = self.backend.acquire(claim).await?;
        self.waiting.set(claim, matches!(answer, Acquisition::Queued { .. }));
        self.deliver(Call::Acquire, answer)
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        self.waiting.set(claim, false);
        self.deliver(Call::Renew, self.backend.renew(claim).await?)
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.waiting.set(claim, false);
        self.deliver(Call::Release, self.backend.release(claim).await?)
    }

    fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    fn notices(&self) -> Option<Notices> {
        self.backend.notices()
    }

    async fn prepare_renewals(&self) -> Result<(), BackendError> {
        self.backend.prepare_renewals().await
    }

    async fn patrol(&self) {
        self.backend.patrol().await;
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        self.backend.inspect(key).await
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        self.backend.keys(prefix).await
    }

    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, BackendError> {
        self.backend.revoke(key, how).await
    }

    async fn revoke_holder(
        &self,
        key: &str,
        fence: u64,
        how: Revocation,
    ) -> Result<bool, BackendError> {
        self.backend.revoke_holder(key, fence, how).await
    }

    async fn describe(&self) -> Result<StoreInfo, BackendError> {
        self.backend.describe().await
    }
}
