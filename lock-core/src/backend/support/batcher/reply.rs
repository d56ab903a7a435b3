//! How an answer gets from a batch to its caller, with a [`reminder`] if it is slow.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::sync::oneshot::{self, Receiver, Sender};
use tokio::task::unconstrained;

use crate::backend::error::BackendError;
use crate::backend::reminder;

const OVERLOADED: &str =
    "the store is past its capacity, and takes no new call until it has caught up";

pub(super) enum First<Answer> {
    Answer(Answer),
    /// Where the answer will come.
    Reminder(Receiver<Answer>),
}

/// The batch's end.
pub(super) enum Reply<Answer> {
    Prompt(Sender<First<Answer>>),
    Plain(Sender<Answer>),
}

/// The caller's end.
pub(super) enum Awaited<Answer> {
    Prompt(Receiver<First<Answer>>),
    Plain(Receiver<Answer>),
    Refused,
}

impl<Answer> Reply<Answer> {
    pub(super) fn with_reminder() -> (Self, Awaited<Answer>) {
        let (sender, receiver) = oneshot::channel();
        (Self::Prompt(sender), Awaited::Prompt(receiver))
    }

    pub(super) fn plain() -> (Self, Awaited<Answer>) {
        let (sender, receiver) = oneshot::channel();
        (Self::Plain(sender), Awaited::Plain(receiver))
    }

    pub(super) fn is_abandoned(&self) -> bool {
        match self {
            Self::Prompt(sender) => sender.is_closed(),
            Self::Plain(sender) => sender.is_closed(),
        }
    }

    pub(super) fn send(self, answer: Answer) {
        match self {
            Self::Prompt(sender) => drop(sender.send(First::Answer(answer))),
            Self::Plain(sender) => drop(sender.send(answer)),
        }
    }

    /// Gives what wakes the caller, unless it has been reminded already.
    pub(super) fn remind(&mut self) -> Option<impl FnOnce() + use<Answer>> {
        let Self::Prompt(_) = self else { return None };
        let (sender, receiver) = oneshot::channel();
        let Self::Prompt(first) = std::mem::replace(self, Self::Plain(sender)) else {
            return None;
        };
        Some(|| drop(first.send(First::Reminder(receiver))))
    }
}

impl<Answer> Future for Awaited<Answer> {
    type Output = Result<Answer, BackendError>;

    // Under tokio's budget, a task that joins many calls would poll them all for every 128 that end.
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let ended = |_| BackendError::new("the runtime that carried the call has ended");
        loop {
            match &mut *self {
                Self::Prompt(receiver) => {
                    let polled = unconstrained(receiver).poll_unpin(context);
                    if polled.is_pending() {
                        reminder::promise(context.waker());
                    }
                    match ready!(polled).map_err(ended)? {
                        First::Answer(answer) => return Poll::Ready(Ok(answer)),
                        First::Reminder(receiver) => *self = Self::Plain(receiver),
                    }
                }
                Self::Plain(receiver) => {
                    return unconstrained(receiver).poll_unpin(context).map_err(ended);
                }
                Self::Refused => return Poll::Ready(Err(BackendError::refused(OVERLOADED))),
            }
        }
    }
}

impl<Answer> Drop for Awaited<Answer> {
    fn drop(&mut self) {
        reminder::withdraw();
    }
}
