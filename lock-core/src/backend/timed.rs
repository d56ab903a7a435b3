//! The backend, with a deadline on every call.

use std::future::ready;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::unconstrained;
use tokio::time::{Sleep, sleep, timeout};

use super::answer::{Acquisition, Release};
use super::claim::{Claim, Claimant};
use super::contract::{Capabilities, LockBackend};
use super::error::BackendError;
use super::notices::Notices;
use super::reminder;
use crate::sync::process::Origin;
use crate::time::{Clock, Length, Tick, rules};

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

    pub(crate) fn claim(&self, claimant: Arc<Claimant>, ttl: Length) -> Claim {
        Claim::of(claimant, ttl, self.patience.into())
    }

    pub(crate) fn acquire<'a>(&'a self, claim: &'a Claim, sent: Tick) -> Timed<'a, Acquisition> {
        self.timed(sent, claim.patience, || self.untimed.acquire(claim))
    }

    pub(crate) fn release<'a>(&'a self, claim: &'a Claim, sent: Tick) -> Timed<'a, Release> {
        self.timed(sent, claim.patience, || self.untimed.release(claim))
    }

    fn timed<'a, T: Send + 'a>(
        &self,
        sent: Tick,
        limit: Length,
        call: impl FnOnce() -> Call<'a, T>,
    ) -> Timed<'a, T> {
        let call = self.check_process().map_or_else(|error| ready(Err(error)).boxed(), |()| call());
        Timed { call, clock: self.clock, sent, limit, timer: Timer::Unset }
    }
}

type Call<'a, T> = BoxFuture<'a, Result<T, BackendError>>;

/// A call that fails once it has taken `limit`. Most end before they need a timer.
pub(crate) struct Timed<'a, T> {
    call: Call<'a, T>,
    clock: Clock,
    sent: Tick,
    limit: Length,
    timer: Timer,
}

enum Timer {
    Unset,
    /// Until the backend's [`reminder`].
    Deferred,
    Set(Pin<Box<Sleep>>),
}

impl<T> Future for Timed<'_, T> {
    type Output = Result<T, BackendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { call, clock, sent, limit, timer } = &mut *self;
        let (polled, promised) =
            reminder::is_promised(context.waker(), || call.poll_unpin(context));
        if polled.is_ready() {
            return polled;
        }
        if promised && matches!(timer, Timer::Unset) && *limit >= (reminder::WITHIN * 4).into() {
            *timer = Timer::Deferred;
            return Poll::Pending;
        }
        let limit = limit.get();
        loop {
            let left = match timer {
                Timer::Unset => limit,
                // Any more than this was the caller's own delay.
                Timer::Deferred => limit - (clock.now() - *sent).min(reminder::WITHIN),
                Timer::Set(sleep) => {
                    // Many calls of one task may run out together, and its budget is for 128.
                    return unconstrained(sleep)
                        .poll_unpin(context)
                        .map(|()| Err(no_answer(limit)));
                }
            };
            *timer = Timer::Set(Box::pin(sleep(left)));
        }
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, BackendError>>,
) -> Result<T, BackendError> {
    timeout(limit, call).await.unwrap_or_else(|_| Err(no_answer(limit)))
}

pub(crate) fn no_answer(limit: Duration) -> BackendError {
    BackendError::new(format!("the store did not answer within {limit:.1?}"))
}
