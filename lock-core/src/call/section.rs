//! Runs a body under a lock, stops it on a loss, and releases only once it is gone.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use super::reentry::Frame;
use super::span::CallSpan;
use crate::error::{LockError, LossReason};
use crate::lease::{Holds, Lease, Loss};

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
pub struct Section<K> {
    frame: Frame,
    holds: Holds,
    fence: u64,
    on_lost: OnLost,
    span: CallSpan,
    keys: PhantomData<K>,
}

impl<K> Section<K> {
    pub(crate) fn new(frame: Frame, fence: u64, on_lost: OnLost, span: CallSpan) -> Self {
        let mut holds = Holds::default();
        for ownership in frame.ownerships() {
            if !holds.0.iter().any(|hold| Arc::ptr_eq(hold, &ownership.hold)) {
                holds.0.push(Arc::clone(&ownership.hold));
            }
        }
        Self { frame, holds, fence, on_lost, span, keys: PhantomData }
    }

    /// A section that holds nothing.
    pub fn unlocked() -> Self {
        Self::new(Frame::default(), 0, OnLost::Cancel, CallSpan::none())
    }

    /// The lease that the body runs under.
    pub fn lease(&self) -> Lease<K> {
        Lease::new(self.holds.clone(), self.fence)
    }

    /// The lease, unless the section holds nothing.
    pub fn lease_if_locked(&self) -> Option<Lease<K>> {
        (!self.holds.0.is_empty()).then(|| self.lease())
    }

    /// Polls the body, drops it in place, and releases. The body is pinned by the caller, so that
    /// it is stored once, and the caller must declare it after the section, so that it drops first.
    pub async fn run<F: Future>(
        &mut self,
        body: Pin<&mut Option<F>>,
    ) -> Result<F::Output, LockError> {
        match self.run_to_end(body).await? {
            (_, Some(loss)) if self.on_lost == OnLost::Cancel && !loss.lease_unbroken => {
                Err(loss.into_error(true))
            }
            (value, _) => Ok(value),
        }
    }

    pub(crate) async fn run_to_end<F: Future>(
        &mut self,
        mut body: Pin<&mut Option<F>>,
    ) -> Result<(F::Output, Option<Loss>), LockError> {
        let polled = self.supervise(body.as_mut()).await;
        body.set(None);

        let mut loss: Option<Loss> = None;
        let mut finished_at = None;
        for ownership in self.frame.ownerships_mut() {
            let now = *finished_at.get_or_insert_with(|| ownership.hold.clock.now());
            let losses = [loss, ownership.release(now).await].into_iter().flatten();
            loss = losses.min_by_key(|loss| loss.lease_unbroken);
        }
        // Frees the turns of a nested call.
        self.frame = Frame::default();
        let lost = polled.is_err() || loss.as_ref().is_some_and(|loss| !loss.lease_unbroken);
        self.span.finish(if lost { "lost" } else { "ok" });
        polled.map(|value| (value, loss)).map_err(|loss| loss.into_error(false))
    }

    /// Checks the lease before every poll, since a timer alone can fire too late.
    async fn supervise<F: Future>(
        &mut self,
        mut body: Pin<&mut Option<F>>,
    ) -> Result<F::Output, Loss> {
        let Self { frame, holds, span, on_lost, .. } = self;
        let cancels = *on_lost == OnLost::Cancel;
        let mut ended = pin!(holds.ended());
        let mut started = false;
        poll_fn(|context| {
            if (cancels || !started)
                && let Some(loss) = holds.loss()
            {
                return Poll::Ready(Err(loss));
            }
            started = true;
            let Some(body) = body.as_mut().as_pin_mut() else { return Poll::Pending };
            match span.in_scope(|| frame.enclose(|| body.poll(context))) {
                Poll::Ready(value) => Poll::Ready(Ok(value)),
                Poll::Pending if cancels => ended.as_mut().poll(context).map(Err),
                Poll::Pending => Poll::Pending,
            }
        })
        .await
    }
}
