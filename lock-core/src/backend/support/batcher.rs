//! Turns concurrent calls into batches, without delaying a lone one.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;

use crate::backend::error::BackendError;
use parking_lot::Mutex;

/// How a [`Batcher`] divides its calls.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    /// The most calls in one batch.
    pub size: usize,
    /// The most batches under way at once. Calls pile up behind these to form the next.
    pub in_flight: usize,
}

/// How often a batch lets other tasks run, so that callers which are ready can join it.
const MOST_YIELDS: usize = 6;

type Job<Call, Answer> = (Call, oneshot::Sender<Answer>);

/// Sends a call at once if there is room, and otherwise with the others that are waiting.
///
/// Its task ends when the batcher is dropped, or with the runtime that it was spawned on.
pub struct Batcher<Call, Answer>(End<Call, Answer>);

struct Queue<Call, Answer> {
    jobs: VecDeque<Job<Call, Answer>>,
    /// The task's, while it has room for another batch.
    waker: Option<Waker>,
    open: bool,
}

/// The batcher's or the task's end of the queue. Dropping either closes it.
struct End<Call, Answer>(Arc<Mutex<Queue<Call, Answer>>>);

impl<Call, Answer> End<Call, Answer> {
    fn change(&self, change: impl FnOnce(&mut Queue<Call, Answer>)) {
        let mut queue = self.0.lock();
        change(&mut queue);
        let waker = queue.waker.take();
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
    }

    /// How many jobs there are, once there are any. Zero when the queue has closed.
    fn waiting(&self) -> impl Future<Output = usize> {
        poll_fn(|context| {
            let mut queue = self.0.lock();
            if queue.open && queue.jobs.is_empty() {
                queue.waker = Some(context.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(queue.jobs.len())
        })
    }

    fn take(&self, most: usize) -> VecDeque<Job<Call, Answer>> {
        let jobs = &mut self.0.lock().jobs;
        if jobs.len() > most {
            return jobs.drain(..most).collect();
        }
        std::mem::replace(jobs, VecDeque::with_capacity(jobs.len()))
    }
}

impl<Call, Answer> Drop for End<Call, Answer> {
    fn drop(&mut self) {
        self.change(|queue| queue.open = false);
        drop(self.take(usize::MAX));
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
        let queue = Arc::new(Mutex::new(Queue { jobs: VecDeque::new(), waker: None, open: true }));
        tokio::spawn(drive(End(Arc::clone(&queue)), limits, send));
        Self(End(queue))
    }

    /// Queues `call` now, and gives a future of its answer.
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
        let (reply, answer) = oneshot::channel();
        // A closed queue drops `reply`, which the future reports.
        self.0.change(|queue| queue.jobs.extend(queue.open.then_some((call, reply))));
        async {
            answer
                .await
                .map_err(|_| BackendError::new("the runtime that carried the call has ended"))
        }
    }
}

async fn drive<Call, Answer, Sending: Future<Output = Vec<Answer>>>(
    queue: End<Call, Answer>,
    limits: BatchLimits,
    send: impl Fn(Vec<Call>) -> Sending,
) {
    let mut in_flight = FuturesUnordered::new();
    // The size of the last batch to be answered, whose callers are likely to call again.
    let mut returning = 0;
    loop {
        let waiting = tokio::select! {
            biased;
            Some(answered) = in_flight.next() => {
                returning = answered;
                continue;
            }
            waiting = queue.waiting(), if in_flight.len() < limits.in_flight => waiting,
        };
        if waiting == 0 {
            break;
        }
        // The first of them to call would otherwise travel alone.
        let expected = std::mem::take(&mut returning);
        for _ in 0..MOST_YIELDS {
            if queue.0.lock().jobs.len() >= expected {
                break;
            }
            tokio::task::yield_now().await;
        }
        let jobs = queue.take(limits.size).into_iter().filter(|(_, reply)| !reply.is_closed());
        let (calls, replies): (Vec<_>, Vec<_>) = jobs.unzip();
        if !calls.is_empty() {
            in_flight.push(deliver(send(calls), replies));
        }
    }
    while in_flight.next().await.is_some() {}
}

async fn deliver<Answer>(
    answers: impl Future<Output = Vec<Answer>>,
    replies: Vec<oneshot::Sender<Answer>>,
) -> usize {
    let count = replies.len();
    for (answer, reply) in answers.await.into_iter().zip(replies) {
        let _ = reply.send(answer);
    }
    count
}

impl<Call, Answer> fmt::Debug for Batcher<Call, Answer> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").finish_non_exhaustive()
    }
}
