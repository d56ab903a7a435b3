//! How an answer gets from a batch to its caller, with a [`reminder`] if it is slow.
//!
//! A channel could not wake its caller without an answer. And under tokio's budget, a task that
//! joins many calls would poll them all for every 128 that end.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::backend::error::BackendError;
use crate::backend::reminder;

const OVERLOADED: &str =
    "the store is past its capacity, and takes no new call until it has caught up";

struct Slot<Answer> {
    state: State<Answer>,
    waker: Option<Waker>,
}

enum State<Answer> {
    /// The caller will be woken soon, answered or not.
    Promised,
    Pending,
    Answered(Answer),
    Refused,
    Ended,
}

/// The batch's end. Its caller hears if it is dropped.
pub(super) struct Reply<Answer>(Option<Arc<Mutex<Slot<Answer>>>>);

/// The caller's end.
pub(super) struct Awaited<Answer>(Arc<Mutex<Slot<Answer>>>);

impl<Answer> Reply<Answer> {
    pub(super) fn with_reminder() -> (Self, Awaited<Answer>) {
        Self::pair(State::Promised)
    }

    pub(super) fn plain() -> (Self, Awaited<Answer>) {
        Self::pair(State::Pending)
    }

    fn pair(state: State<Answer>) -> (Self, Awaited<Answer>) {
        let slot = Arc::new(Mutex::new(Slot { state, waker: None }));
        (Self(Some(Arc::clone(&slot))), Awaited(slot))
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.0.as_ref().is_none_or(|slot| Arc::strong_count(slot) == 1)
    }

    pub(super) fn send(mut self, answer: Answer) {
        self.finish(State::Answered(answer));
    }

    pub(super) fn refuse(mut self) {
        self.finish(State::Refused);
    }

    /// Gives the caller's waker, if a promise to wake it stands.
    pub(super) fn remind(&self) -> Option<Waker> {
        let mut slot = self.0.as_ref()?.lock();
        let State::Promised = slot.state else { return None };
        slot.state = State::Pending;
        slot.waker.take()
    }

    fn finish(&mut self, state: State<Answer>) {
        let Some(slot) = self.0.take() else { return };
        let waker = std::mem::replace(&mut *slot.lock(), Slot { state, waker: None }).waker;
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<Answer> Drop for Reply<Answer> {
    fn drop(&mut self) {
        self.finish(State::Ended);
    }
}

impl<Answer> Future for Awaited<Answer> {
    type Output = Result<Answer, BackendError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Slot { state, waker } = &mut *self.0.lock();
        match state {
            State::Promised => reminder::promise(context.waker()),
            State::Pending => {}
            _ => {
                return Poll::Ready(match std::mem::replace(state, State::Ended) {
                    State::Answered(answer) => Ok(answer),
                    State::Refused => Err(BackendError::refused(OVERLOADED)),
                    _ => Err(BackendError::new("the runtime that carried the call has ended")),
                });
            }
        }
        match waker {
            Some(waker) => waker.clone_from(context.waker()),
            None => *waker = Some(context.waker().clone()),
        }
        Poll::Pending
    }
}

impl<Answer> Drop for Awaited<Answer> {
    fn drop(&mut self) {
        reminder::withdraw();
    }
}
