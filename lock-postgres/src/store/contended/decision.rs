//! Applies calls to a loaded row, and works out what to write and whom to tell. No I/O.

use std::cell::Cell;

use lock_core::backend::admission::Step;
use lock_core::backend::{Acquisition, Claim, Handoff, OwnerToken, Release, Renewal, Revocation};

use super::swap::{Change, Snapshot};
use crate::store::listener;
use crate::store::record::{Record, Route};

/// A key's state while calls are applied to it.
pub(crate) struct Draft<'a> {
    record: Record,
    step: Step<&'a mut dyn FnMut() -> u64>,
    route: Route,
}

impl Draft<'_> {
    pub(crate) fn acquire(&mut self, claim: &Claim) -> Acquisition {
        let answer = self.record.state.acquire(claim, &mut self.step);
        if matches!(answer, Acquisition::Queued { .. }) {
            self.record.routes.insert(claim.owner(), self.route);
        }
        answer.notified(self.route.listening)
    }

    pub(crate) fn renew(&mut self, claim: &Claim) -> Renewal {
        self.record.state.renew(claim, &self.step)
    }

    pub(crate) fn release(&mut self, claim: &Claim) -> Release {
        self.record.state.release(claim, &mut self.step)
    }

    pub(crate) fn revoke(&mut self, how: Revocation) -> usize {
        self.record.state.revoke(how, &mut self.step)
    }
}

pub(crate) struct Decision {
    pub(crate) change: Change,
    /// Hand-offs to this backend's own waiters, to post once the change is saved.
    pub(crate) handoffs: Vec<Handoff>,
    /// This runtime's waiters that no notification will reach, with their tickets.
    pub(crate) unreachable: Vec<(OwnerToken, u64)>,
}

/// `route` is that of any call that joins the queue.
pub(crate) fn decide(
    snapshot: &Snapshot,
    record: Record,
    route: Route,
    apply: impl FnOnce(&mut Draft<'_>),
) -> Decision {
    let Snapshot { now, last_number, .. } = *snapshot;
    let before = record.leases();
    let drawn = Cell::new(0);
    let mut next_number = || {
        drawn.update(|drawn| drawn + 1);
        last_number + drawn.get()
    };
    let mut draft = Draft { record, step: Step::new(now, &mut next_number), route };
    apply(&mut draft);
    let Draft { record, step, .. } = draft;

    let (mut handoffs, mut notices) = (Vec::new(), Vec::new());
    for handoff in step.handoffs {
        match record.routes.get(&handoff.owner) {
            Some(to) if to.client == route.client => handoffs.push(handoff),
            Some(to) if to.listening => notices.push(listener::notice(to.channel, handoff)),
            _ => {}
        }
    }
    let live = record.state.waiters().filter(|waiter| waiter.expires > now);
    let unreachable = live
        .map(|waiter| (waiter.owner, waiter.number))
        .filter(|(owner, _)| record.routes.get(owner) == Some(&Route { listening: false, ..route }))
        .collect();
    let leases = record.leases();
    let evicts = record.state.is_empty() || before.keys().any(|fence| !leases.contains_key(fence));
    let columns = record.columns();
    let change = Change { columns, leases, last_number, drawn: drawn.get(), evicts, notices };
    Decision { change, handoffs, unreachable }
}
