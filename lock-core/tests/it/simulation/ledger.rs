//! What happened in a run, and the promises that it is held to.

use std::collections::{BTreeMap, BTreeSet};

use lock_core::Mode;
use lock_core::backend::OwnerToken;

use crate::admission::compatible;

/// One call's stay on one key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stay {
    pub(super) key: &'static str,
    pub(super) mode: Mode,
    pub(super) fence: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) history: Vec<String>,
    pub(super) tally: BTreeMap<&'static str, u64>,
    pub(super) inside: Vec<Stay>,
    stays: Vec<Stay>,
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
        self.stays.push(stay);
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
