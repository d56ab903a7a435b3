//! The totals of the deployments that run side by side.

use parking_lot::Mutex;

use crate::goal::Totals;

pub(crate) struct Scoreboard(Mutex<Vec<Totals>>);

impl Scoreboard {
    pub(crate) fn new(runs: usize) -> Self {
        Self(Mutex::new(vec![Totals::default(); runs]))
    }

    pub(crate) fn post(&self, run: usize, totals: Totals) {
        self.0.lock()[run] = totals;
    }

    pub(crate) fn sum(&self) -> Totals {
        self.0.lock().iter().copied().sum()
    }
}
