//! Runs a body under a lock, stops it on a loss, and releases only once it is gone.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;
use tokio::sync::oneshot;

use super::blocking::block_on;
use super::manager_state::ManagerState;
use super::reentry::Frame;
use super::span::CallSpan;
use crate::error::{LockError, LossReason};
use crate::lease::{Lease, Loss};
use crate::meters::Ending;

/// What becomes of a running body when its lock is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLost {
    /// The body is dropped at its current await point, and the call gives [`LockError::Lost`].
    #[default]
    Cancel,
    /// The body runs to its end, perhaps beside the next holder, and the call gives its result.
    Finish,
}

/// The value of a body that ran to its end, and whether its lock lasted that long.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Outcome<T> {
    /// What the body returned.
    pub value: T,
    /// How the lock was lost, if it was.
    pub loss: Option<LossReason>,
}

/// A call that has its keys and has yet to run its body. Dropping it releases them.
///
/// What is generic over the body is compiled for each annotated function, so there is little of it.
pub struct Section<K> {
    running: Running,
    fence: u64,
    keys: PhantomData<K>,
}

struct Running {
    frame: Frame,
    on_lost: OnLost,
    span: CallSpan,
    /// Made when the body first waits.
    ended: Option<BoxFuture<'static, Loss>>,
    started: bool,
    stopped_by: Option<Box<Loss>>,
    report: Option<oneshot::Sender<LossReason>>,
}

pin_project! {
    /// Polls a body, drops it in place, and then releases. Its fields drop in that order too.
    pub struct Run<F: Future, Leaving> {
        #[pin]
        body: Option<F>,
        #[pin]
        stage: Stage<F::Output, Leaving>,
    }
}

pin_project! {
    /// The part of a [`Run`] that is the same for all bodies with one type of value.
    struct Stage<T, Leaving> {
        value: Option<T>,
        running: Option<Running>,
        leave: fn(Running) -> Leaving,
        #[pin]
        leaving: Option<Leaving>,
    }
}

impl<K> Section<K> {
    pub(crate) fn new(frame: Frame, fence: u64, on_lost: OnLost, span: CallSpan) -> Self {
        let running = Running {
            frame,
            on_lost,
            span,
            ended: None,
            started: false,
            stopped_by: None,
            report: None,
        };
        Self { running, fence, keys: PhantomData }
    }

    /// A section that holds nothing.
    pub fn unlocked() -> Self {
        Self::new(Frame::default(), 0, OnLost::Cancel, CallSpan::none())
    }

    /// The lease that the body runs under.
    pub fn lease(&self) -> Lease<K> {
        let Running { frame, on_lost, .. } = &self.running;
        let mut lease = Lease::new(frame.holds(), self.fence);
        (lease.reentered, lease.finishes) = (frame.view(), *on_lost == OnLost::Finish);
        lease
    }

    /// A second section under what `lease` views, which keeps that until it ends.
    pub(crate) fn borrowing(lease: &Lease<K>) -> Result<Self, LockError> {
        let Some(frame) = Frame::borrowing(lease) else {
            let first = &lease.holds.0[0];
            let released = || first.loss_of(&first.claimant, LossReason::Released);
            return Err(lease.holds.loss().unwrap_or_else(released).into_error(false));
        };
        let on_lost = if lease.finishes { OnLost::Finish } else { OnLost::Cancel };
        Ok(Self::new(frame, lease.fence, on_lost, CallSpan::none()))
    }

    pub(crate) fn manager(&self) -> Option<Arc<ManagerState>> {
        self.running.frame.manager().cloned()
    }

    /// Runs a body that cannot be stopped, and releases. The lock is checked before and after.
    ///
    /// # Errors
    /// It was lost, unless `on_lost` says to finish.
    pub fn run_blocking<T>(self, body: impl FnOnce() -> T) -> Result<T, LockError> {
        let mut running = self.running;
        running.stopped_by = running.frame.loss().map(Box::new);
        let Running { span, frame, stopped_by, .. } = &mut running;
        let value = stopped_by.is_none().then(|| span.in_scope(|| frame.enclose(body)));
        running.leave_blocking().map(|()| value.expect("a body that was not stopped has a value"))
    }

    /// The lease, unless the section holds nothing.
    pub fn lease_if_locked(&self) -> Option<Lease<K>> {
        self.running.frame.manager().map(|_| self.lease())
    }

    /// Runs the body and releases. It fails if the lock was lost, unless `on_lost` says otherwise.
    pub fn run<F: Future>(self, body: F) -> Run<F, impl Leave + use<K, F>> {
        Run { body: Some(body), stage: stage(self.running) }
    }

    /// Sends `report` any loss under a body that finished, in place of an error.
    pub(crate) fn reporting_to(mut self, report: oneshot::Sender<LossReason>) -> Self {
        self.running.report = Some(report);
        self
    }
}

/// The release that ends a [`Run`]. The bound spares the compiler a proof for each body.
pub trait Leave: Future<Output = Result<(), LockError>> + Send {}

impl<F: Future<Output = Result<(), LockError>> + Send> Leave for F {}

fn stage<T>(running: Running) -> Stage<T, impl Leave> {
    Stage { value: None, running: Some(running), leave: Running::leave, leaving: None }
}

// Not `Leave`, whose `Send` would be proved again, from the release's parts, for each body's code.
impl<F: Future, Leaving: Future<Output = Result<(), LockError>>> Future for Run<F, Leaving> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.stage.poll(context, this.body)
    }
}

/// A body, or the place where it was.
trait Body<T> {
    /// Polls it, or drops it when given no context.
    fn step(self: Pin<&mut Self>, context: Option<&mut Context<'_>>) -> Poll<T>;
}

impl<F: Future> Body<F::Output> for Option<F> {
    fn step(mut self: Pin<&mut Self>, context: Option<&mut Context<'_>>) -> Poll<F::Output> {
        let Some(context) = context else {
            self.set(None);
            return Poll::Pending;
        };
        match self.as_pin_mut() {
            Some(body) => body.poll(context),
            None => Poll::Pending,
        }
    }
}

impl<T, Leaving: Future<Output = Result<(), LockError>>> Stage<T, Leaving> {
    fn poll(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut body: Pin<&mut dyn Body<T>>,
    ) -> Poll<Result<T, LockError>> {
        let mut this = self.project();
        if let Some(running) = this.running {
            ready!(running.poll_body(context, &mut |context| {
                body.as_mut().step(Some(context)).map(|it| *this.value = Some(it))
            }));
            let _ = body.step(None);
            this.leaving.set(this.running.take().map(*this.leave));
        }
        let left = this.leaving.as_pin_mut().map_or(Poll::Pending, |leaving| leaving.poll(context));
        left.map_ok(|()| this.value.take().expect("a body that was not stopped has a value"))
    }
}

impl Running {
    /// Checks the lease before every poll, since a timer alone can fire too late.
    fn poll_body(
        &mut self,
        context: &mut Context<'_>,
        body: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<()> {
        let Self { frame, span, on_lost, ended, started, stopped_by, .. } = self;
        let cancels = *on_lost == OnLost::Cancel;
        let mut loss = if cancels || !*started { frame.loss() } else { None };
        if loss.is_none() {
            *started = true;
            let polled = span.in_scope(|| frame.enclose(|| body(context)));
            if polled.is_ready() || !cancels {
                return polled;
            }
            let ended = ended.get_or_insert_with(|| {
                let holds = frame.holds();
                async move { holds.ended().await }.boxed()
            });
            loss = Some(ready!(ended.poll_unpin(context)));
        }
        *stopped_by = loss.map(Box::new);
        Poll::Ready(())
    }

    fn leave_blocking(mut self) -> Result<(), LockError> {
        let Some(manager) = self.frame.manager().cloned() else {
            self.span.finish(Ending::Ok);
            return Ok(());
        };
        let (loss, finished) = (self.frame.loss(), self.stopped_by.is_none());
        let left = match manager.backend.capabilities.virtual_time {
            // No thread can wait on virtual time, so what is not done at once is left to the watchdog.
            true => self.leave().now_or_never(),
            false => block_on(&manager, self.leave()).ok(),
        };
        let left =
            left.unwrap_or_else(|| loss.map_or(Ok(()), |loss| Err(loss.into_error(finished))));
        left.map_err(LockError::raised_here)
    }

    fn leave(mut self) -> impl Leave {
        async move {
            let mut loss: Option<Loss> = None;
            let mut finished_at = None;
            for ownership in self.frame.ownerships_mut() {
                let now = *finished_at.get_or_insert_with(|| ownership.hold.clock.now());
                if let Some(next) = ownership.release(now).await
                    && loss.as_ref().is_none_or(|loss| loss.lease_unbroken && !next.lease_unbroken)
                {
                    loss = Some(next);
                }
            }
            // Frees the turns of a nested call.
            drop(self.frame);
            let broken = loss.as_ref().is_some_and(|loss| !loss.lease_unbroken);
            self.span.finish(if broken || self.stopped_by.is_some() {
                Ending::Lost
            } else {
                Ending::Ok
            });
            match (self.stopped_by.take(), loss, self.report.take()) {
                (Some(loss), ..) => Err(loss.into_error(false)),
                (None, Some(loss), Some(report)) => report.send(loss.reason).or(Ok(())),
                (None, Some(loss), None) if broken && self.on_lost == OnLost::Cancel => {
                    Err(loss.into_error(true))
                }
                _ => Ok(()),
            }
        }
    }
}
