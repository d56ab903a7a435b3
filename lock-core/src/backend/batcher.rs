//! Turns concurrent calls into batches, without delaying a lone one.

use std::fmt;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};

use super::error::BackendError;

/// How a [`Batcher`] divides its calls.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    /// The most calls in one batch.
    pub size: usize,
    /// The most batches under way at once. Calls pile up behind these to form the next.
    pub in_flight: usize,
}

type Job<Call, Answer> = (Call, oneshot::Sender<Answer>);

/// Sends a call at once if there is room, and otherwise with the others that are waiting.
///
/// Its task ends when the batcher is dropped, or with the runtime that it was spawned on.
pub struct Batcher<Call, Answer>(mpsc::UnboundedSender<Job<Call, Answer>>);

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
        Sending: Future<Output = Vec<Answer>> + Send,
    {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Job<Call, Answer>>();
        tokio::spawn(async move {
            let mut in_flight = FuturesUnordered::new();
            let mut jobs = Vec::new();
            loop {
                tokio::select! {
                    biased;
                    Some(()) = in_flight.next() => {}
                    received = receiver.recv_many(&mut jobs, limits.size), if in_flight.len() < limits.in_flight => {
                        if received == 0 {
                            break;
                        }
                        let (calls, replies): (Vec<_>, Vec<_>) =
                            jobs.drain(..).filter(|(_, reply)| !reply.is_closed()).unzip();
                        if !calls.is_empty() {
                            in_flight.push(deliver(send(calls), replies));
                        }
                    }
                }
            }
            while in_flight.next().await.is_some() {}
        });
        Self(sender)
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
        // A failed send drops `reply`, which the future reports.
        let _ = self.0.send((call, reply));
        async {
            answer
                .await
                .map_err(|_| BackendError::new("the runtime that carried the call has ended"))
        }
    }
}

async fn deliver<Answer>(
    answers: impl Future<Output = Vec<Answer>>,
    replies: Vec<oneshot::Sender<Answer>>,
) {
    for (answer, reply) in answers.await.into_iter().zip(replies) {
        let _ = reply.send(answer);
    }
}

impl<Call, Answer> fmt::Debug for Batcher<Call, Answer> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").finish_non_exhaustive()
    }
}
