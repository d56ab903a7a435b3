//! The builder for one locked call.

use std::fmt;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::backend::Mode;
use crate::clock::Tick;
use crate::engine::Engine;
use crate::error::LockError;
use crate::gather::Gathering;
use crate::guard::LockGuard;
use crate::lease::{Lease, OneKey};
use crate::reentry::{self, Frame};
use crate::section::{OnLost, Outcome, Section};
use crate::span::CallSpan;
use crate::terms::Terms;

pub(crate) type Keys = SmallVec<[String; 1]>;

/// A lock about to be taken. Set options, then call [`run`](Self::run) or [`acquire`](Self::acquire).
///
/// Options are checked when the lock is asked for: one past its limit gives [`LockError::Invalid`].
#[must_use = "a request does nothing until it is run or acquired"]
pub struct LockRequest<K = OneKey> {
    pub(crate) engine: Arc<Engine>,
    /// Sorted and distinct.
    pub(crate) keys: Keys,
    pub(crate) terms: Terms,
    wait: Option<Duration>,
    on_lost: OnLost,
    function: &'static str,
    label: Option<Arc<str>>,
    arity: PhantomData<K>,
}

impl<K> LockRequest<K> {
    pub(crate) fn new(engine: Arc<Engine>, keys: Keys) -> Self {
        Self {
            terms: Terms::new(engine.settings.ttl, engine.settings.trace_keys),
            engine,
            keys,
            wait: None,
            on_lost: OnLost::Cancel,
            function: "",
            label: None,
            arity: PhantomData,
        }
    }

    /// The lease's length, from 50 ms to 30 days: how soon a crashed holder's lock frees.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.terms.ttl = ttl.into();
        self
    }

    /// How long to wait for a held lock. Zero is one attempt, and [`Duration::MAX`] is for ever.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Takes a read lock, which other shared holders may hold too.
    pub fn shared(mut self) -> Self {
        self.terms.mode = Mode::Shared;
        self
    }

    /// Lets up to `permits` callers hold the key, from 1 to 100,000. All must give the same number.
    pub fn permits(mut self, permits: u32) -> Self {
        self.terms.mode = Mode::Permits(permits);
        self
    }

    /// With `false`, the lease is fixed: it is never renewed, and is lost shortly before `ttl`.
    pub fn renew(mut self, renew: bool) -> Self {
        self.terms.renew = renew;
        self
    }

    /// Keeps the key taken this long from the grant, even after a release or a crash. It makes
    /// `wait` default to zero.
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.terms.min_hold = min_hold.into();
        self
    }

    /// Counts the lock as lost once it has been held this long.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.terms.max_hold = max_hold.into();
        self
    }

    /// What [`run`](Self::run) does with its body when the lock is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.on_lost = on_lost;
        self
    }

    /// Up to 1,024 bytes, such as a request id, shown to whoever inspects the lock.
    pub fn label(mut self, label: impl fmt::Display) -> Self {
        self.label = Some(label.to_string().into());
        self
    }

    /// Stands for the key in errors, spans, logs and metrics. The attribute gives its key's template.
    pub fn name(mut self, name: &'static str) -> Self {
        self.terms.name = name;
        self
    }

    /// The calling function, shown to whoever inspects the lock. The attribute gives its own.
    pub fn function(mut self, function: &'static str) -> Self {
        self.function = function;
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
        let mut section = self.enter().await?;
        let body = pin!(Some(body(section.lease())));
        section.run(body).await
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
        let mut section = self.enter().await?;
        let body = pin!(Some(body(section.lease())));
        let (value, loss) = section.run_to_end(body).await?;
        Ok(Outcome { value, loss: loss.map(|loss| loss.reason) })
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
        let mut frame = Frame::default();
        let (fence, span) = self.take(&mut frame, false).await?;
        Ok(LockGuard::new(frame.own, fence, span))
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
        self.terms = Terms { mode: Mode::Observer, min_hold: Duration::ZERO.into(), ..self.terms };
        self.check()?;
        let describe = |error| self.terms.describe(error);
        for key in &self.keys {
            reentry::reenter(&self.engine, key, Mode::Observer).map_err(describe)?;
        }
        self.gathering(self.engine.store().now()).observe(&self.keys).await.map_err(describe)
    }

    #[doc(hidden)]
    pub async fn enter(mut self) -> Result<Section<K>, LockError> {
        let mut frame = Frame::default();
        let (fence, span) = self.take(&mut frame, true).await?;
        Ok(Section::new(frame, fence, self.on_lost, span))
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        self.terms.check(&self.keys, self.label.as_deref(), &self.engine.store().capabilities)
    }

    /// Puts the call's keys in `frame`, and gives the token of a single key.
    async fn take(
        &mut self,
        frame: &mut Frame,
        reentrant: bool,
    ) -> Result<(u64, CallSpan), LockError> {
        self.check()?;
        let mut keys = std::mem::take(&mut self.keys);
        let single = keys.len() == 1;
        let store = self.engine.store();
        let gathering = self.gathering(store.now());
        let shown = self.engine.settings.trace_keys.then_some(keys.as_slice());
        let mut span = CallSpan::open(&self.terms, shown, store.clock, gathering.began);

        let mut fence = Ok(0);
        if reentrant && gathering.nested {
            fence = Box::pin(reenter(&gathering, &mut keys, frame)).await;
        }
        if fence.is_ok() && !keys.is_empty() {
            fence = gathering.take(&mut keys).await.map(|gathered| {
                frame.own = Some(gathered.tenancy);
                gathered.fence
            });
        }
        if fence.is_ok()
            && let Some(loss) = frame.reentered().find_map(|outer| outer.hold.loss(store.now()))
        {
            // `run` would call its closure next, and that is already part of the body.
            fence = Err(loss.into_error(false));
        }
        match &fence {
            Ok(fence) => span.granted(single.then_some(*fence)),
            Err(error) => span.finish(error.outcome()),
        }
        Ok((fence.map_err(|error| self.terms.describe(error))?, span))
    }

    fn gathering(&self, began: Tick) -> Gathering<'_> {
        let usual_wait = if self.terms.min_hold.get().is_zero() {
            self.engine.settings.wait
        } else {
            Duration::ZERO
        };
        Gathering {
            engine: &self.engine,
            terms: &self.terms,
            function: self.function,
            label: &self.label,
            began,
            deadline: began + self.wait.unwrap_or(usual_wait),
            nested: reentry::enclosing_holds(&self.engine).is_some(),
        }
    }
}

/// Moves the keys that enclosing calls hold from `keys` to `frame`, and gives the last one's token.
async fn reenter(
    call: &Gathering<'_>,
    keys: &mut Keys,
    frame: &mut Frame,
) -> Result<u64, LockError> {
    let mut reentries = Vec::new();
    for key in std::mem::take(keys) {
        match reentry::reenter(call.engine, &key, call.terms.mode)? {
            Some(reentry) => reentries.push(reentry),
            None => keys.push(key),
        }
    }
    let mut fence = 0;
    for mut reentry in reentries {
        tokio::select! {
            biased;
            // Unconstrained, or a spent task budget would look like a taken turn.
            () = tokio::task::coop::unconstrained(reentry.take_turn()) => {}
            () = call.engine.store().clock.sleep_until(call.deadline) => {
                return Err(LockError::busy(reentry.key()));
            }
        }
        fence = reentry.fence();
        frame.add(reentry);
    }
    Ok(fence)
}

impl<K: Send + Sync + 'static> LockRequest<K> {
    /// [`acquire`](Self::acquire) for a plain thread, which it blocks. It needs no runtime.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    pub fn acquire_blocking(self) -> Result<LockGuard<K>, LockError> {
        let (engine, terms) = (Arc::clone(&self.engine), self.terms);
        let acquired = engine.block_on(self.acquire()).map_err(LockError::from);
        acquired.flatten().map_err(|error| terms.describe(error))
    }
}

impl<K> Clone for LockRequest<K> {
    fn clone(&self) -> Self {
        Self {
            engine: Arc::clone(&self.engine),
            keys: self.keys.clone(),
            label: self.label.clone(),
            ..*self
        }
    }
}

/// Leaves out the keys, which may hold secrets.
impl<K> fmt::Debug for LockRequest<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockRequest")
            .field("terms", &self.terms)
            .field("wait", &self.wait)
            .finish_non_exhaustive()
    }
}
