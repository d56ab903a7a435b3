//! What runs under a lock, and records its own start and end.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use lock_core::{Lease, LockError, LockRequest, LossReason};

use super::context::Context;
use crate::clock::Time;
use crate::history::{BodyId, Entry, Event, Exit, Loss, Mode, Request};

/// How often a long body looks at its lease.
const GLANCE: Duration = Duration::from_millis(50);

/// One call for a lock.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) keys: Vec<String>,
    pub(super) mode: Mode,
    pub(super) ttl: Duration,
    pub(super) wait: Duration,
    pub(super) hold: Duration,
    pub(super) within: Option<BodyId>,
}

impl Call {
    pub(super) fn exclusive(key: String, ttl: Duration) -> Self {
        let (wait, hold) = (Duration::ZERO, Duration::ZERO);
        Self { keys: vec![key], mode: Mode::Exclusive, ttl, wait, hold, within: None }
    }

    /// Does the usual work under `run`.
    pub(super) async fn work(&self, context: &Context) {
        context.note(match self.keys.as_slice() {
            [key] => self.run(context, context.locks.lock(key), async |it| it.work().await).await,
            keys => {
                self.run(context, context.locks.lock_all(keys), async |it| it.work().await).await
            }
        });
    }

    pub(super) async fn run<K>(
        &self,
        context: &Context,
        request: LockRequest<K>,
        work: impl AsyncFnOnce(&Body<'_, K>),
    ) -> Result<(), LockError> {
        let asked = Time::now();
        let body = |lease| async move { work(&Body::enter(context, self, asked, lease)).await };
        self.configure(request).on_lost(context.on_lost()).run(body).await
    }

    /// Does the usual work under a guard. If the lock is lost, the write goes out all the same, as
    /// it would from a process that was frozen just after it had checked its guard.
    pub(super) async fn guard(&self, context: &Context, release: bool) -> Result<(), LockError> {
        let asked = Time::now();
        let guard = self.configure(context.locks.lock(&self.keys[0])).acquire().await?;
        let body = Body::enter(context, self, asked, guard.lease());
        tokio::select! {
            biased;
            _ = guard.lost() => {}
            () = body.work() => {}
        }
        let late = body.unsent.take();
        drop(body);
        for write in late {
            context.store.ask(write).await;
        }
        if release { guard.release().await } else { Ok(()) }
    }

    fn configure<K>(&self, request: LockRequest<K>) -> LockRequest<K> {
        let request = request.ttl(self.ttl).wait(self.wait);
        match self.mode {
            Mode::Exclusive => request,
            Mode::Shared => request.shared(),
            Mode::Permits(permits) => request.permits(permits),
        }
    }
}

/// Exists from a body's first poll until its drop.
pub(super) struct Body<'a, K> {
    pub(super) id: BodyId,
    context: &'a Context,
    call: &'a Call,
    lease: Lease<K>,
    keys: Vec<(String, u64)>,
    deadline: Cell<Time>,
    unsent: RefCell<Vec<Request>>,
}

impl<'a, K> Body<'a, K> {
    fn enter(context: &'a Context, call: &'a Call, asked: Time, lease: Lease<K>) -> Self {
        let (id, at) = (context.bodies.replace(context.bodies.get() + 1), Time::now());
        let deadline = Cell::new(at + lease.remaining());
        let token = |key: &String| (key.clone(), lease.fence_of(key).unwrap_or(0));
        let keys: Vec<_> = call.keys.iter().map(token).collect();
        let (worker, mode, within) = (context.orders.worker, call.mode, call.within);
        let entry =
            Entry { body: id, worker, mode, keys: keys.clone(), within, ttl: call.ttl, asked, at };
        context.journal.record(&Event::Entry(entry));
        Self { id, context, call, lease, keys, deadline, unsent: RefCell::default() }
    }

    /// Holds the lock for a while. An exclusive holder adds one to each key's counter, by a read
    /// before that while and a write after it.
    async fn work(&self) {
        let guarded = self.keys.iter().filter(|_| self.call.mode == Mode::Exclusive);
        for (key, token) in guarded {
            let read = Request { body: self.id, key: key.clone(), token: *token, write: None };
            if let Some(value) = self.context.store.ask(read.clone()).await {
                self.unsent.borrow_mut().push(Request { write: Some(value + 1), ..read });
            }
        }
        let end = Time::now() + self.call.hold;
        while Time::now() < end {
            tokio::time::sleep((end - Time::now()).min(GLANCE)).await;
            self.glance();
        }
        for write in self.unsent.take() {
            self.context.store.ask(write).await;
        }
    }

    fn glance(&self) {
        let (now, remaining) = (Time::now(), self.lease.remaining());
        if !remaining.is_zero() {
            self.deadline.set(self.deadline.get().max(now + remaining));
        }
    }
}

impl<K> Drop for Body<'_, K> {
    fn drop(&mut self) {
        let at = Time::now();
        self.glance();
        let loss = self.lease.loss().map(|reason| match reason {
            LossReason::Expired => Loss::Expired,
            _ => Loss::Gone,
        });
        let exit = Exit { body: self.id, at, deadline: self.deadline.get(), loss };
        self.context.journal.record(&Event::Exit(exit));
    }
}
