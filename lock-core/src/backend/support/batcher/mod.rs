//! Turns concurrent calls into batches, without delaying a lone one.

mod load;
mod window;

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::load::Load;
use self::window::Window;
use crate::backend::claim::Claim;
use crate::backend::error::BackendError;
use crate::time::uptime;

const OVERLOADED: &str =
    "the store is past its capacity, and takes no new call until it has caught up";

/// How a [`Batcher`] divides its calls.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    /// The most calls in one batch.
    pub size: usize,
    /// The most batches under way at once. Calls pile up behind these to form the next.
    pub in_flight: usize,
}

/// Which calls go first when there is a backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Renewals and releases, which others depend on.
    Holder,
    /// An acquire that keeps a place.
    Waiter,
    /// Any other acquire. Past the store's capacity, it is refused.
    Newcomer,
}

impl Priority {
    /// That of an acquire.
    pub fn of(claim: &Claim) -> Self {
        if claim.is_new() { Self::Newcomer } else { Self::Waiter }
    }
}

/// How often a batch lets other tasks run, so that callers which are ready can join it.
const MOST_YIELDS: usize = 6;

type Job<Call, Answer> = (Call, oneshot::Sender<Answer>);

/// Sends a call at once if there is room, and otherwise with the others that are waiting.
///
/// Its task ends when the batcher is dropped, or with the runtime that it was spawned on.
pub struct Batcher<Call, Answer>(End<Call, Answer>);

struct Queue<Call, Answer> {
    /// By priority.
    jobs: [VecDeque<Job<Call, Answer>>; 3],
    /// The task's, while it has room for another batch, and how many calls that must have.
    waker: Option<(Waker, usize)>,
    load: Load,
    open: bool,
}

impl<Call, Answer> Queue<Call, Answer> {
    fn len(&self) -> usize {
        self.jobs.iter().map(VecDeque::len).sum()
    }
}

/// The batcher's or the task's end of the queue. Dropping either closes it.
struct End<Call, Answer>(Arc<Mutex<Queue<Call, Answer>>>);

impl<Call, Answer> End<Call, Answer> {
    fn change<T>(&self, change: impl FnOnce(&mut Queue<Call, Answer>) -> T) -> T {
        let mut queue = self.0.lock();
        let result = change(&mut queue);
        let waiting = if queue.open { queue.len() } else { usize::MAX };
        let waker = queue.waker.take_if(|(_, needed)| waiting >= *needed);
        drop(queue);
        waker.into_iter().for_each(|(waker, _)| waker.wake());
        result
    }

    /// Ends when there are `needed` jobs, or with false when the queue has closed.
    fn has(&self, needed: usize) -> impl Future<Output = bool> {
        poll_fn(move |context| {
            let mut queue = self.0.lock();
            if queue.open && queue.len() < needed {
                queue.waker = Some((context.waker().clone(), needed));
                return Poll::Pending;
            }
            Poll::Ready(queue.open)
        })
    }

    /// Passes over the jobs that nobody waits for any more.
    fn take(&self, most: usize) -> (Vec<Call>, Vec<oneshot::Sender<Answer>>) {
        let mut abandoned = Vec::new();
        let mut queue = self.0.lock();
        let size = queue.len().min(most);
        let (mut calls, mut replies) = (Vec::with_capacity(size), Vec::with_capacity(size));
        for jobs in &mut queue.jobs {
            while calls.len() < most
                && let Some((call, reply)) = jobs.pop_front()
            {
                if reply.is_closed() {
                    abandoned.push((call, reply));
                } else {
                    calls.push(call);
                    replies.push(reply);
                }
            }
            if jobs.is_empty() {
                jobs.shrink_to(most.saturating_mul(2));
            }
        }
        let left = queue.len();
        queue.load.note(calls.len(), left, uptime);
        (calls, replies)
    }
}

impl<Call, Answer> Drop for End<Call, Answer> {
    fn drop(&mut self) {
        drop(self.change(|queue| {
            queue.open = false;
            std::mem::take(&mut queue.jobs)
        }));
    }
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
    /// waits for a replica. Batches are then that far apart, and larger.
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
        let queue =
            Queue { jobs: Default::default(), waker: None, load: Load::default(), open: true };
        let (queue, window) =
            (Arc::new(Mutex::new(queue)), Window::new(limits.in_flight, most_in_flight));
        tokio::spawn(drive(End(Arc::clone(&queue)), limits.size, window, occupancy, send));
        Self(End(queue))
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
    ) -> impl Future<Output = Result<Answer, BackendError>> + use<Call, Answer> {
        self.call_as(Priority::Holder, call)
    }

    /// Like [`call`](Self::call), behind any calls of a higher priority.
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
    ) -> impl Future<Output = Result<Answer, BackendError>> + use<Call, Answer> {
        let (reply, answer) = oneshot::channel();
        // A call that is not queued drops `reply`, which the future reports.
        let refused = self.0.change(|queue| {
            let refused =
                priority == Priority::Newcomer && queue.load.is_too_much(queue.len(), uptime);
            queue.jobs[priority as usize].extend((queue.open && !refused).then_some((call, reply)));
            refused
        });
        async move {
            answer.await.map_err(|_| match refused {
                true => BackendError::refused(OVERLOADED),
                false => BackendError::new("the runtime that carried the call has ended"),
            })
        }
    }
}

async fn drive<Call, Answer, Sending: Future<Output = Vec<Answer>>>(
    queue: End<Call, Answer>,
    size: usize,
    mut window: Window,
    occupancy: impl Fn() -> Duration,
    send: impl Fn(Vec<Call>) -> Sending,
) {
    let mut in_flight = FuturesUnordered::new();
    // The size of the last batch to be answered, whose callers are likely to call again.
    let mut returning = 0;
    let mut last_sent = Instant::now();
    loop {
        let occupancy = occupancy();
        let needed = window.calls_needed(in_flight.len(), size, occupancy);
        let spacing = window::spacing(occupancy).filter(|_| !in_flight.is_empty());
        let ready = async {
            if let Some((gap, _)) = spacing {
                tokio::time::sleep_until(last_sent + gap).await;
            }
            queue.has(needed.unwrap_or(usize::MAX)).await
        };
        let open = tokio::select! {
            biased;
            Some((answered, sent)) = in_flight.next() => {
                let now = uptime();
                window.answered(now - sent, now);
                returning = answered;
                continue;
            }
            open = ready => open,
        };
        if !open {
            break;
        }
        // The first of them to call would otherwise travel alone.
        let expected = std::mem::take(&mut returning);
        for _ in 0..MOST_YIELDS {
            if queue.0.lock().len() >= expected {
                break;
            }
            tokio::task::yield_now().await;
        }
        let (calls, replies) = queue.take(size * spacing.map_or(1, |(_, growth)| growth));
        if !calls.is_empty() {
            last_sent = Instant::now();
            in_flight.push(deliver(send(calls), replies));
        }
    }
    while in_flight.next().await.is_some() {}
}

/// Gives the number of calls, and when they were sent.
async fn deliver<Answer>(
    answers: impl Future<Output = Vec<Answer>>,
    replies: Vec<oneshot::Sender<Answer>>,
) -> (usize, Duration) {
    let (count, sent) = (replies.len(), uptime());
    for (answer, reply) in answers.await.into_iter().zip(replies) {
        let _ = reply.send(answer);
    }
    (count, sent)
}

impl<Call, Answer> fmt::Debug for Batcher<Call, Answer> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").finish_non_exhaustive()
    }
}
