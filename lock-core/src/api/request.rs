//! The builder for one locked call.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::guard::LockGuard;
use super::outlive::outlive;
use crate::backend::Mode;
use crate::call::{Call, Keys, ManagerState, OnLost, Outcome, Pick, block_on};
use crate::error::LockError;
use crate::lease::{Lease, ManyKeys, OneKey};

/// A lock about to be taken. Set options, then call [`run`](Self::run) or [`acquire`](Self::acquire).
///
/// Options are checked when the lock is asked for: one past its limit gives [`LockError::Invalid`].
#[must_use = "a request does nothing until it is run or acquired"]
pub struct LockRequest<K = OneKey> {
    pub(super) call: Call,
    arity: PhantomData<K>,
}

impl<K> LockRequest<K> {
    pub(super) fn new(manager: Arc<ManagerState>, keys: Keys) -> Self {
        Self { call: Call::new(manager, keys), arity: PhantomData }
    }

    /// The lease's length, from 50 ms to 30 days: how soon a crashed holder's lock frees.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.call.options.ttl = ttl.into();
        self
    }

    /// How long to wait for a held lock. Zero is one attempt, and [`Duration::MAX`] is for ever.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.call.wait = Some(wait);
        self
    }

    /// Takes a read lock, which other shared holders may hold too.
    pub fn shared(mut self) -> Self {
        self.call.options.mode = Mode::Shared;
        self
    }

    /// Enters while fewer than `permits` callers hold the key, from 1 to 100,000. Others may give
    /// other numbers.
    pub fn permits(mut self, permits: u32) -> Self {
        self.call.options.mode = Mode::Permits(permits);
        self
    }

    /// With `false`, the lease is fixed: it is never renewed, and is lost shortly before `ttl`.
    pub fn renew(mut self, renew: bool) -> Self {
        self.call.options.renew = renew;
        self
    }

    /// Keeps the key taken this long from the grant, even after a release or a crash. It makes
    /// `wait` default to zero.
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.call.options.min_hold = min_hold.into();
        self
    }

    /// Lets one call through in each period of the calendar, from 50 ms to 30 days, and gives the
    /// others [`LockError::Busy`]. Periods count from the start of 1970 in UTC, on the caller's
    /// clock. It makes `wait` default to zero.
    pub fn once_per(mut self, period: Duration) -> Self {
        self.call.once_per = Some(period.into());
        self
    }

    /// Counts the lock as lost once it has been held this long.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        (self.call.options.max_hold, self.call.has_own_max_hold) = (max_hold.into(), true);
        self
    }

    /// What [`run`](Self::run) does with its body when the lock is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.call.on_lost = Some(on_lost);
        self
    }

    /// Up to 1,024 bytes, such as a request id, shown to whoever inspects the lock.
    pub fn label(mut self, label: impl fmt::Display) -> Self {
        self.call.label = Some(label.to_string().into());
        self
    }

    /// Stands for the key in errors, spans, logs and metrics. The attribute gives its key's template.
    pub fn name(mut self, name: &'static str) -> Self {
        self.call.options.name = name;
        self
    }

    /// The calling function, shown to whoever inspects the lock. The attribute gives its own.
    pub fn function(mut self, function: &'static str) -> Self {
        self.call.function = function;
        self
    }

    /// Runs `body` under the lock, and releases the lock before returning.
    ///
    /// Inside another locked body that holds the same key, it re-enters.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock was lost after the body started, unless
    /// [`on_lost`](Self::on_lost) says to finish. With any other error the body did not run.
    ///
    /// # Cancel safety
    /// Dropping the future drops the body, and then frees the lock or the place in the queue.
    pub async fn run<Body: Future>(
        self,
        body: impl FnOnce(Lease<K>) -> Body,
    ) -> Result<Body::Output, LockError> {
        let section = self.call.enter().await?;
        let lease = section.lease();
        section.run(body(lease)).await
    }

    /// Like [`run`](Self::run), for a body that can fail too. Its error and the lock's are one type.
    ///
    /// # Errors
    /// The body's, or as for [`run`](Self::run).
    ///
    /// # Cancel safety
    /// As for [`run`](Self::run).
    pub async fn run_fallible<T, E: From<LockError>, Body: Future<Output = Result<T, E>>>(
        self,
        body: impl FnOnce(Lease<K>) -> Body,
    ) -> Result<T, E> {
        self.run(body).await?
    }

    /// Like [`run`](Self::run), but a body that has started outlives its caller.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    ///
    /// # Cancel safety
    /// Dropping the future during the wait frees the place in the queue. After that, the body goes
    /// on as a task under its lock, and [`shutdown`](crate::LockManager::shutdown) waits for it.
    pub async fn spawn<Body>(
        self,
        body: impl FnOnce(Lease<K>) -> Body,
    ) -> Result<Body::Output, LockError>
    where
        Body: Future<Output: Send + 'static> + Send + 'static,
        K: 'static,
    {
        let section = self.call.enter().await?;
        let lease = section.lease();
        outlive(section.run(body(lease))).await
    }

    /// [`run`](Self::run) for synchronous code. It blocks the thread, and needs no runtime.
    ///
    /// Such a body cannot be stopped, so the lock is checked before it and after it. A long one
    /// should look at [`Lease::is_held`] between its steps.
    ///
    /// # Errors
    /// As for [`run`](Self::run), and [`LockError::Invalid`] if [`OnLost::Cancel`] was asked for.
    pub fn run_blocking<T>(self, body: impl FnOnce(Lease<K>) -> T) -> Result<T, LockError> {
        let section = self.call.enter_blocking()?;
        let lease = section.lease();
        section.run_blocking(|| body(lease))
    }

    /// Like [`run`](Self::run), but keeps the value of a body that finished without its lock.
    ///
    /// # Errors
    /// As for [`run`](Self::run), but [`LockError::Lost`] only if the body was stopped.
    ///
    /// # Cancel safety
    /// As for [`run`](Self::run).
    pub async fn run_outcome<Body: Future>(
        self,
        body: impl FnOnce(Lease<K>) -> Body,
    ) -> Result<Outcome<Body::Output>, LockError> {
        let (report, mut loss) = oneshot::channel();
        let section = self.call.enter().await?.reporting_to(report);
        let lease = section.lease();
        let value = section.run(body(lease)).await?;
        Ok(Outcome { value, loss: loss.try_recv().ok() })
    }

    /// Waits for the lock and gives a guard. Guards neither re-enter nor are re-entered.
    ///
    /// # Errors
    /// [`LockError::Busy`] when `wait` ends, [`LockError::Backend`] if the store fails,
    /// [`LockError::Invalid`] past a limit, and [`LockError::ShuttingDown`].
    ///
    /// # Cancel safety
    /// Dropping the future frees the place in the queue, and any grant that was on its way.
    pub async fn acquire(mut self) -> Result<LockGuard<K>, LockError> {
        let (ownership, fence, span) = self.call.own().await?;
        Ok(LockGuard::new(ownership, fence, span))
    }

    /// Makes one attempt, whatever `wait` is, and gives `None` if the lock is busy.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire), but never [`LockError::Busy`].
    ///
    /// # Cancel safety
    /// As for [`acquire`](Self::acquire).
    pub async fn try_acquire(self) -> Result<Option<LockGuard<K>>, LockError> {
        match self.wait(Duration::ZERO).acquire().await {
            Err(LockError::Busy { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Waits until the present holders, and the waiters already queued, have finished, without
    /// taking the lock. It waits in the queue, so later readers do not keep it waiting.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire), and [`LockError::Deadlock`] inside a holder of the key.
    ///
    /// # Cancel safety
    /// Dropping the future frees the place in the queue.
    pub async fn wait_free(mut self) -> Result<(), LockError> {
        self.call.observe().await
    }
}

impl LockRequest<ManyKeys> {
    /// Takes the keys that are free now, which may be none, and passes over the others.
    /// [`Lease::keys`] says which.
    pub fn skip_locked(mut self) -> Self {
        self.call.pick = Pick::Free;
        self
    }
}

impl<K: Send + Sync + 'static> LockRequest<K> {
    /// [`acquire`](Self::acquire) for a plain thread, which it blocks. It needs no runtime.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    pub fn acquire_blocking(self) -> Result<LockGuard<K>, LockError> {
        let (manager, options) = (Arc::clone(&self.call.manager), self.call.options);
        let acquired = block_on(&manager, self.acquire()).map_err(LockError::from);
        acquired.flatten().map_err(|error| options.describe(error))
    }
}

impl<K> Clone for LockRequest<K> {
    fn clone(&self) -> Self {
        Self { call: self.call.clone(), arity: PhantomData }
    }
}

/// Leaves out the keys, which may hold secrets.
impl<K> fmt::Debug for LockRequest<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockRequest")
            .field("options", &self.call.options)
            .field("wait", &self.call.wait)
            .finish_non_exhaustive()
    }
}
