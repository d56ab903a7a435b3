//! When to remove rows that nobody came back for.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The time between one backend's sweeps.
pub const SWEEP_PERIOD: Duration = Duration::from_mins(1);

/// Asked at each acquire, so that an idle backend sends nothing.
#[derive(Debug, Default)]
pub struct Sweeps(Mutex<Option<Instant>>);

impl Sweeps {
    /// True at first, and then once in each [`SWEEP_PERIOD`].
    pub fn is_due(&self) -> bool {
        let Some(mut last) = self.0.try_lock() else { return false };
        let is_due = last.is_none_or(|last| last.elapsed() >= SWEEP_PERIOD);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
