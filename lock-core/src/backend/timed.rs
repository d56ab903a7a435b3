//! The backend, with a deadline on every call.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::answer::{Acquisition, Release};
use super::claim::{Claim, Claimant};
use super::contract::{Capabilities, LockBackend};
use super::error::BackendError;
use super::notices::Notices;
use crate::sync::process::Origin;
use crate::time::{Clock, Tick, rules};

const INHERITED: &str = "this lock manager was in use before a fork, and its watchdog stayed with \
                         the parent: make the backend and the manager after forking";

pub(crate) struct TimedBackend {
    pub(crate) untimed: Box<dyn LockBackend>,
    pub(crate) capabilities: Capabilities,
    pub(crate) notices: Notices,
    pub(crate) clock: Clock,
    /// How long the store may keep failing before a caller is told.
    pub(crate) timeout: Duration,
    /// How long one attempt may take.
    pub(crate) patience: Duration,
    /// The process that first asked for a lock.
    origin: OnceLock<Origin>,
}

impl TimedBackend {
    pub(crate) fn new(backend: Box<dyn LockBackend>, timeout: Duration) -> Self {
        let capabilities = backend.capabilities();
        Self {
            notices: backend.notices().unwrap_or_default(),
            clock: if capabilities.virtual_time { Clock::Virtual } else { Clock::Real },
            untimed: backend,
            capabilities,
            timeout,
            patience: rules::patience(timeout),
            origin: OnceLock::new(),
        }
    }

    pub(crate) fn now(&self) -> Tick {
        self.clock.now()
    }

    /// Ties the backend to this process, unless it is tied to another already.
    pub(crate) fn origin(&self) -> &Origin {
        self.origin.get_or_init(Origin::default)
    }

    /// A child of `fork` could renew nothing, and its releases would end its parent's locks.
    pub(crate) fn check_process(&self) -> Result<(), BackendError> {
        match self.origin.get() {
            Some(origin) if origin.is_inherited() => Err(BackendError::refused(INHERITED)),
            _ => Ok(()),
        }
    }

    pub(crate) fn claim(&self, claimant: Arc<Claimant>, ttl: Duration) -> Claim {
        Claim::of(claimant, ttl, self.patience)
    }

    pub(crate) async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        self.check_process()?;
        within(claim.patience, self.untimed.acquire(claim)).await
    }

    pub(crate) async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.check_process()?;
        within(claim.patience, self.untimed.release(claim)).await
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    mut call: BoxFuture<'_, Result<T, BackendError>>,
) -> Result<T, BackendError> {
    // A timer costs more than a whole call to an in-process store.
    if let Poll::Ready(answer) = poll_fn(|context| Poll::Ready(call.poll_unpin(context))).await {
        return answer;
    }
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(no_answer(limit)))
}

pub(crate) fn no_answer(limit: Duration) -> BackendError {
    BackendError::new(format!("the store did not answer within {limit:.1?}"))
}
