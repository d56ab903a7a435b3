//! The calls that wait for a batch.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::load::Load;
use super::reply::Reply;
use crate::backend::claim::Claim;
use crate::time::uptime;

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

/// What the task waits for, while it has room for another batch.
pub(super) struct Wanted {
    pub(super) waker: Waker,
    calls: usize,
    /// With that many the batch is complete, and can leave at once.
    pub(super) complete: bool,
}

struct Queue<Call, Answer> {
    /// By priority.
    jobs: [VecDeque<(Call, Reply<Answer>)>; 3],
    wanted: Option<Wanted>,
    load: Load,
    open: bool,
}

impl<Call, Answer> Queue<Call, Answer> {
    fn len(&self) -> usize {
        self.jobs.iter().map(VecDeque::len).sum()
    }
}

/// The batcher's or the task's end of the queue. Dropping either closes it.
pub(super) struct End<Call, Answer>(Arc<Mutex<Queue<Call, Answer>>>);

impl<Call, Answer> End<Call, Answer> {
    pub(super) fn pair() -> (Self, Self) {
        let queue =
            Queue { jobs: Default::default(), wanted: None, load: Load::default(), open: true };
        let queue = Arc::new(Mutex::new(queue));
        (Self(Arc::clone(&queue)), Self(queue))
    }

    /// Gives the task, if that must now run.
    pub(super) fn push(
        &self,
        priority: Priority,
        call: Call,
        reply: Reply<Answer>,
    ) -> Option<Wanted> {
        let mut queue = self.0.lock();
        let waiting = queue.len();
        if priority == Priority::Newcomer && queue.load.is_too_much(waiting, uptime) {
            reply.refuse();
            return None;
        }
        // A call that is not queued drops `reply`, which its caller hears of.
        if queue.open {
            queue.jobs[priority as usize].push_back((call, reply));
        }
        queue.wanted.take_if(|wanted| waiting + 1 >= wanted.calls)
    }

    pub(super) fn remind(&self) {
        let queue = self.0.lock();
        let replies = queue.jobs.iter().flatten();
        let wakers: Vec<_> = replies.filter_map(|(_, reply)| reply.remind()).collect();
        drop(queue);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Ends when there are that many `calls`, or with false when the queue has closed.
    pub(super) fn has(&self, calls: usize, complete: bool) -> impl Future<Output = bool> {
        poll_fn(move |context| {
            let mut queue = self.0.lock();
            if queue.open && queue.len() < calls {
                queue.wanted = Some(Wanted { waker: context.waker().clone(), calls, complete });
                return Poll::Pending;
            }
            Poll::Ready(queue.open)
        })
    }

    /// Passes over the jobs that nobody waits for any more.
    pub(super) fn take(&self, most: usize) -> (Vec<Call>, Vec<Reply<Answer>>) {
        let mut abandoned = Vec::new();
        let mut queue = self.0.lock();
        let size = queue.len().min(most);
        let (mut calls, mut replies) = (Vec::with_capacity(size), Vec::with_capacity(size));
        for jobs in &mut queue.jobs {
            while calls.len() < most
                && let Some((call, reply)) = jobs.pop_front()
            {
                if reply.is_abandoned() {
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
        let mut queue = self.0.lock();
        queue.open = false;
        let (jobs, wanted) = (std::mem::take(&mut queue.jobs), queue.wanted.take());
        drop(queue);
        drop(jobs);
        wanted.into_iter().for_each(|wanted| wanted.waker.wake());
    }
}
