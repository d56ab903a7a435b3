//! What runs under a lock, and records its own start and end.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use lock_core::{Lease, LossReason};

use super::call::Call;
use super::context::Context;
use crate::clock::Time;
use crate::history::{BodyId, Entry, Event, Exit, Loss, Mode, Request};

/// How often a long body looks at its lease.
const GLANCE: Duration = Duration::from_millis(50);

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
    pub(super) fn enter(
        context: &'a Context,
        call: &'a Call,
        asked: Time,
        lease: Lease<K>,
    ) -> Self {
        let (id, at) = (context.bodies.replace(context.bodies.get() + 1), Time::now());
        let deadline = Cell::new(at + lease.remaining());
        let with_token = |key: String| (lease.fence_of(&key).unwrap_or(0), key);
        let keys: Vec<_> =
            lease.keys().into_iter().map(with_token).map(|(token, key)| (key, token)).collect();
        let (worker, &Call { mode, within, terms, leads, .. }) = (context.orders.worker, call);
        let entry =
            Entry { body: id, worker, mode, keys: keys.clone(), within, terms, leads, asked, at };
        context.journal.record(&Event::Entry(entry));
        Self { id, context, call, lease, keys, deadline, unsent: RefCell::default() }
    }

    /// Holds the lock for a while. An exclusive holder adds one to each key's counter, by a read
    /// before that while and a write after it.
    pub(super) async fn work(&self) {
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

    /// Works until the lock is lost, which nothing else stops beside a guard or a campaign. The
    /// write then goes out all the same, as it would from a process that was frozen just after it
    /// had checked its lease.
    pub(super) async fn work_while_held(self) {
        tokio::select! {
            biased;
            _ = self.lease.lost() => {}
            () = self.work() => {}
        }
        let (context, late) = (self.context, self.unsent.take());
        drop(self);
        for write in late {
            context.store.ask(write).await;
        }
    }

    /// Looks itself up in the store, which must show its label.
    pub(super) async fn check_label(&self) {
        let (key, token) = &self.keys[0];
        let Ok(lock) = self.context.locks.inspect(key).await else { return };
        let label = self.context.orders.worker.label();
        for holder in lock.holders.iter().filter(|holder| holder.fence == Some(*token)) {
            if holder.caller.as_ref().and_then(|caller| caller.label.as_deref()) != Some(&label) {
                let surprise = format!("{key} is held by {label}, and shows {holder:?}");
                self.context.journal.record(&Event::Surprise(surprise));
            }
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
            LossReason::MaxHold => Loss::MaxHold,
            _ => Loss::Gone,
        });
        let exit = Exit { body: self.id, at, deadline: self.deadline.get(), loss };
        self.context.journal.record(&Event::Exit(exit));
    }
}
