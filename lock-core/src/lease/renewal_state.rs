//! When a hold is next renewed, and whether the store has cast doubt on it.

use crate::time::Tick;

/// Counts doubts. A round that began before the latest does not answer it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Doubts(u8);

pub(super) struct RenewalState {
    /// `LONG_AGO` from a doubt until the round that answers it.
    due: Tick,
    /// While the store is in doubt, when the hold ends unless a new renewal is confirmed.
    confirm_by: Tick,
    under_way: bool,
    doubts: Doubts,
}

impl RenewalState {
    pub(super) fn due_at(due: Tick) -> Self {
        Self { due, confirm_by: Tick::NEVER, under_way: false, doubts: Doubts(0) }
    }

    pub(super) fn next_round(&self) -> Tick {
        if self.under_way { Tick::NEVER } else { self.due }
    }

    pub(super) fn confirm_by(&self) -> Tick {
        self.confirm_by
    }

    pub(super) fn doubts(&self) -> Doubts {
        self.doubts
    }

    pub(super) fn bring_forward(&mut self, due: Tick) {
        self.due = self.due.min(due);
    }

    pub(super) fn stop_unless_doubted(&mut self) {
        if self.due != Tick::LONG_AGO {
            self.due = Tick::NEVER;
        }
    }

    pub(super) fn doubt(&mut self, confirm_by: Tick) {
        (self.due, self.under_way) = (Tick::LONG_AGO, false);
        self.doubts = Doubts(self.doubts.0.wrapping_add(1));
        self.confirm_by = self.confirm_by.min(confirm_by);
    }

    pub(super) fn begin(&mut self) {
        (self.due, self.under_way) = (Tick::NEVER, true);
    }

    pub(super) fn confirm(&mut self) {
        (self.under_way, self.confirm_by) = (false, Tick::NEVER);
    }
}
