//! What happened in a run, and the promises that it is held to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lock_core::Mode;
use lock_core::backend::OwnerToken;
use tokio::time::Instant;

use super::losses::Loss;
use crate::admission::compatible;

/// One call's stay on one key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stay {
    pub(super) key: &'static str,
    pub(super) mode: Mode,
    pub(super) fence: u64,
    pub(super) min_hold: Duration,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) history: Vec<String>,
    pub(super) tally: BTreeMap<&'static str, u64>,
    pub(super) inside: Vec<Stay>,
    /// By label, when a call sent a request that met a fault.
    pub(super) faults: BTreeMap<String, Vec<Instant>>,
    stays: Vec<Stay>,
    /// When each fencing token was first granted.
    grant_times: BTreeMap<u64, Instant>,
    /// When each key's release was last forced, which ends a `min_hold`.
    forced: BTreeMap<String, Instant>,
    /// Each owner's rank by when the store first heard of it, and its call's label.
    arrivals: BTreeMap<OwnerToken, (usize, String)>,
    owners_by_fence: BTreeMap<u64, OwnerToken>,
    /// The labels of calls that may have lost their place through no fault of the manager.
    disturbed: BTreeSet<String>,
    /// Kept, and not raised at once, since a panic in a background task would go unseen.
    violations: Vec<String>,
}

impl Ledger {
    pub(super) fn count(&mut self, event: &'static str) {
        *self.tally.entry(event).or_default() += 1;
    }

    pub(super) fn violation(&mut self, what: String) {
        self.violations.push(what);
    }

    pub(super) fn arrived(&mut self, owner: OwnerToken, label: String) {
        let rank = self.arrivals.len();
        self.arrivals.entry(owner).or_insert((rank, label));
    }

    pub(super) fn granted(&mut self, owner: OwnerToken, fence: u64) {
        self.owners_by_fence.insert(fence, owner);
        self.grant_times.entry(fence).or_insert_with(Instant::now);
    }

    pub(super) fn forced(&mut self, key: &str) {
        self.forced.insert(key.to_owned(), Instant::now());
    }

    pub(super) fn lost(&mut self, label: &str, loss: &Loss) {
        self.count("losses judged");
        if loss.is_needless(self.faults.get(label).map_or(&[], Vec::as_slice)) {
            self.violation(format!("needless loss: {label}, {loss:?}"));
        }
    }

    pub(super) fn disturb(&mut self, label: String) {
        self.disturbed.insert(label);
    }

    pub(super) fn enter(&mut self, stay: Stay) {
        self.inside.push(stay);
        let together: Vec<Stay> =
            self.inside.iter().copied().filter(|other| other.key == stay.key).collect();
        if !compatible(&together.iter().map(|stay| stay.mode).collect::<Vec<_>>()) {
            self.violation(format!("exclusion: {together:?}"));
        }
        let out_of_order = |earlier: &&Stay| {
            let conflicts = earlier.key == stay.key && !compatible(&[earlier.mode, stay.mode]);
            earlier.fence == stay.fence || (conflicts && earlier.fence > stay.fence)
        };
        if let Some(earlier) = self.stays.iter().find(out_of_order) {
            self.violation(format!("token order: {stay:?} after {earlier:?}"));
        }
        self.check_min_holds(stay);
        self.stays.push(stay);
    }

    fn check_min_holds(&mut self, stay: Stay) {
        let shuts_out = |it: &&Stay| it.key == stay.key && !compatible(&[it.mode, stay.mode]);
        for earlier in self.stays.iter().filter(shuts_out).filter(|it| !it.min_hold.is_zero()) {
            let granted = self.grant_times[&earlier.fence];
            if granted.elapsed() >= earlier.min_hold {
                *self.tally.entry("min_hold kept").or_default() += 1;
            } else if self.forced.get(stay.key).is_none_or(|&forced| forced < granted) {
                self.violations.push(format!("min_hold: {stay:?} entered during {earlier:?}"));
            }
        }
    }

    pub(super) fn leave(&mut self, stay: Stay) {
        self.inside.retain(|other| *other != stay);
    }

    pub(super) fn check(&mut self) {
        let arrival = |stay: &Stay| &self.arrivals[&self.owners_by_fence[&stay.fence]];
        for first in self.stays.iter().filter(|stay| !self.disturbed.contains(&arrival(stay).1)) {
            let behind = |stay: &&Stay| stay.key == first.key && arrival(stay).0 > arrival(first).0;
            for later in self.stays.iter().filter(behind) {
                *self.tally.entry("fair pairs").or_default() += 1;
                if later.fence < first.fence {
                    self.violations.push(format!("fairness: {later:?} passed {first:?}"));
                }
            }
        }
        assert!(self.violations.is_empty(), "{:#?}\n{}", self.violations, self.history.join("\n"));
    }
}
