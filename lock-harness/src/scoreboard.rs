//! The totals of the deployments that run side by side.

use std::sync::{Mutex, PoisonError};

use crate::goal::Totals;

pub(crate) struct Scoreboard(Mutex<Vec<Totals>>);

impl Scoreboard {
    pub(crate) fn new(runs: usize) -> Self {
        Self(Mutex::new(vec![Totals::default(); runs]))
    }

    pub(crate) fn post(&self, run: usize, totals: Totals) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)[run] = totals;
    }

    pub(crate) fn sum(&self) -> Totals {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().sum()
    }
}
