//! One call on a contended key, from its arrival to its answer.

use std::time::Duration;

use lock_core::BackendError;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::decision::Draft;

/// Whether a call can remove a holder. One that cannot need never wait for a pinned row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    MayEvict,
    OwnLease,
}

pub(crate) struct Job {
    pub(crate) reach: Reach,
    pub(crate) patience: Duration,
    pub(crate) arrived: Instant,
    pub(crate) call: Box<dyn Call>,
}

impl Job {
    pub(super) fn new<Answer: Send + Sync + 'static>(
        reach: Reach,
        patience: Duration,
        apply: impl Fn(&mut Draft<'_>) -> Answer + Send + Sync + 'static,
    ) -> (Self, oneshot::Receiver<Result<Answer, BackendError>>) {
        let (reply, answer) = oneshot::channel();
        let call = Box::new(Pending { apply, answer: None, reply });
        (Self { reach, patience, arrived: Instant::now(), call }, answer)
    }
}

/// A call whose answer is worked out afresh at each attempt, and sent once one succeeds.
pub(crate) trait Call: Send + Sync {
    fn apply(&mut self, draft: &mut Draft<'_>);
    fn finish(self: Box<Self>, outcome: Result<(), BackendError>);
    fn is_abandoned(&self) -> bool;
}

struct Pending<Apply, Answer> {
    apply: Apply,
    answer: Option<Answer>,
    reply: oneshot::Sender<Result<Answer, BackendError>>,
}

impl<Apply, Answer> Call for Pending<Apply, Answer>
where
    Apply: Fn(&mut Draft<'_>) -> Answer + Send + Sync,
    Answer: Send + Sync,
{
    fn apply(&mut self, draft: &mut Draft<'_>) {
        self.answer = Some((self.apply)(draft));
    }

    fn finish(self: Box<Self>, outcome: Result<(), BackendError>) {
        let Self { answer, reply, .. } = *self;
        if let Some(answer) = outcome.map(|()| answer).transpose() {
            let _ = reply.send(answer);
        }
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}
