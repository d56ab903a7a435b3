//! Turns concurrent calls into batches, without delaying a lone one.

mod company;
mod delivery;
mod limits;
mod load;
mod queue;
mod reply;
mod shared_task;
mod task;
mod under_way;
mod window;

use std::fmt;
use std::time::Duration;

pub use self::limits::BatchLimits;
pub use self::queue::Priority;
use self::queue::{End, Wanted};
use self::reply::Reply;
use self::shared_task::SharedTask;
use self::window::Window;
use crate::backend::error::BackendError;

/// Sends a call at once if there is room, and otherwise with the others that are waiting.
///
/// Its task ends when the batcher is dropped, or with the runtime that it was spawned on.
pub struct Batcher<Call, Answer> {
    queue: End<Call, Answer>,
    task: SharedTask,
}

impl<Call: Send + 'static, Answer: Send + 'static> Batcher<Call, Answer> {
    /// Starts a batcher whose `send` gives one answer for each call, in the same order.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn<Sending>(
        limits: BatchLimits,
        send: impl Fn(Vec<Call>) -> Sending + Send + 'static,
    ) -> Self
    where
        Sending: Future<Output = Vec<Answer>> + Send + 'static,
    {
        Self::pipelined(limits, limits.in_flight, || Duration::ZERO, send)
    }

    /// Like [`spawn`](Self::spawn), for batches that share a connection. Their number grows from
    /// `limits.in_flight` with the round trip, up to `most_in_flight`.
    ///
    /// `occupancy` says how long a batch keeps the store from starting on the next, as while it
    /// waits for a replica. Batches are then at least that far apart, and larger.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn pipelined<Sending>(
        limits: BatchLimits,
        most_in_flight: usize,
        occupancy: impl Fn() -> Duration + Send + 'static,
        send: impl Fn(Vec<Call>) -> Sending + Send + 'static,
    ) -> Self
    where
        Sending: Future<Output = Vec<Answer>> + Send + 'static,
    {
        let ((ours, tasks), window) = (End::pair(), Window::new(limits.in_flight, most_in_flight));
        let task = task::drive(tasks, limits, window, occupancy, send);
        Self { queue: ours, task: SharedTask::spawn(Box::pin(task)) }
    }

    /// Queues `call` now with the highest priority, and gives a future of its answer.
    ///
    /// # Errors
    /// The batcher's runtime ended first.
    ///
    /// # Cancel safety
    /// A call whose future is dropped is skipped if still queued, and otherwise runs.
    pub fn call(
        &self,
        call: Call,
    ) -> impl Future<Output = Result<Answer, BackendError>> + Unpin + use<Call, Answer> {
        let (reply, awaited) = Reply::plain();
        let wanted = self.queue.push(Priority::Holder, call, reply);
        wanted.into_iter().for_each(|wanted| wanted.waker.wake());
        awaited
    }

    /// Like [`call`](Self::call), behind any calls of a higher priority, and faster.
    ///
    /// Use it only on the batcher's own runtime, as [`PerRuntime`](crate::backend::PerRuntime)
    /// ensures, since the manager then leaves the call's timer to the batcher. And hold no mutex
    /// that `send` takes, since a call that completes a batch sends it before this returns.
    ///
    /// # Errors
    /// Also if it is a newcomer's, and the backlog is longer than the store can bear.
    ///
    /// # Cancel safety
    /// As for [`call`](Self::call).
    pub fn call_as(
        &self,
        priority: Priority,
        call: Call,
    ) -> impl Future<Output = Result<Answer, BackendError>> + Unpin + use<Call, Answer> {
        let (reply, awaited) = Reply::with_reminder();
        match self.queue.push(priority, call, reply) {
            Some(Wanted { waker, complete: true, .. }) => self.task.run_or_wake(waker),
            Some(Wanted { waker, .. }) => waker.wake(),
            None => {}
        }
        awaited
    }
}

impl<Call, Answer> fmt::Debug for Batcher<Call, Answer> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").finish_non_exhaustive()
    }
}
