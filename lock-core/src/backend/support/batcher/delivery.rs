//! Hands a batch's answers to its callers, and rouses an idle worker once and not for each.
//!
//! When a task wakes others, tokio rouses an idle worker each time. That one runs the few tasks
//! that are ready, falls asleep, and is roused again, which costs more than the calls themselves.
//! It does so only once for the wakers that have yielded, so the answers go out from one of those.

use std::future::pending;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::yield_now;
use tokio::time::{Instant, Sleep, sleep};

use super::reply::Reply;

/// Fewer callers than this rouse a worker once at most.
const CROWD: usize = 3;

/// No other worker can steal a waker that has yielded, and its own may be kept by a long task.
const LONGEST_DELAY: Duration = Duration::from_millis(5);

type Answered<Answer> = (Vec<Reply<Answer>>, Vec<Answer>);

pub(super) struct Delivery<Answer> {
    /// `None` on a runtime with one thread.
    outbox: Option<Arc<Outbox<Answer>>>,
    overdue: Pin<Box<Sleep>>,
    is_timing: bool,
}

struct Outbox<Answer>(Mutex<Vec<Answered<Answer>>>);

impl<Answer: Send + 'static> Delivery<Answer> {
    pub(super) fn new() -> Self {
        let has_workers = Handle::current().runtime_flavor() != RuntimeFlavor::CurrentThread;
        Self {
            outbox: has_workers.then(|| Arc::new(Outbox(Mutex::default()))),
            overdue: Box::pin(sleep(Duration::ZERO)),
            is_timing: false,
        }
    }

    pub(super) fn send(&mut self, replies: Vec<Reply<Answer>>, answers: Vec<Answer>) {
        let Some(outbox) = self.outbox.as_ref().filter(|_| replies.len() >= CROWD) else {
            return deliver((replies, answers));
        };
        let mut answered = outbox.0.lock();
        // While answers leave in time, the timer keeps moving away and never fires.
        if answered.is_empty() {
            self.overdue.as_mut().reset(Instant::now() + LONGEST_DELAY);
            self.is_timing = true;
        }
        answered.push((replies, answers));
        drop(answered);
        let waker = Waker::from(Arc::clone(outbox));
        let _ = pin!(yield_now()).poll(&mut Context::from_waker(&waker));
    }

    /// Ends once it has sent what has waited too long. It must be awaited after each `send`.
    pub(super) async fn send_overdue(&mut self) {
        if !self.is_timing {
            return pending().await;
        }
        self.overdue.as_mut().await;
        self.is_timing = false;
        self.flush();
    }
}

impl<Answer> Delivery<Answer> {
    fn flush(&self) {
        self.outbox.iter().for_each(Wake::wake_by_ref);
    }
}

impl<Answer> Drop for Delivery<Answer> {
    fn drop(&mut self) {
        self.flush();
    }
}

impl<Answer> Wake for Outbox<Answer> {
    fn wake(self: Arc<Self>) {
        let answered = std::mem::take(&mut *self.0.lock());
        answered.into_iter().for_each(deliver);
    }
}

fn deliver<Answer>((replies, answers): Answered<Answer>) {
    replies.into_iter().zip(answers).for_each(|(reply, answer)| reply.send(answer));
}
