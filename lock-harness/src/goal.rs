//! When a run has done enough.

use std::iter::Sum;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) grants: usize,
    pub(crate) faults: usize,
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(runs: I) -> Self {
        runs.fold(Self::default(), |all, run| Self {
            grants: all.grants + run.grants,
            faults: all.faults + run.faults,
        })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Goal {
    pub(crate) grants: Option<usize>,
    pub(crate) faults: Option<usize>,
    pub(crate) duration: Option<Duration>,
}

impl Goal {
    /// `totals` are those of all deployments, and `rounds` are this one's.
    pub(crate) fn is_met(self, totals: Totals, elapsed: Duration, rounds: usize) -> bool {
        let counted = self.grants.is_some() || self.faults.is_some();
        let enough =
            totals.grants >= self.grants.unwrap_or(0) && totals.faults >= self.faults.unwrap_or(0);
        match self.duration {
            Some(duration) => elapsed >= duration || (counted && enough),
            None if counted => enough,
            None => rounds > 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_ends_at_both_counts_or_its_duration_or_else_after_one_round() {
        let (totals, elapsed) = (Totals { grants: 100, faults: 10 }, Duration::from_secs(5));
        for (grants, faults, seconds, rounds, met) in [
            (None, None, None, 0, false),
            (None, None, None, 1, true),
            (None, Some(10), None, 0, true),
            (None, Some(11), None, 1, false),
            (Some(101), Some(10), None, 1, false),
            (Some(100), Some(10), Some(6), 0, true),
            (Some(101), Some(11), Some(5), 0, true),
            (None, None, Some(6), 1, false),
        ] {
            let goal = Goal { grants, faults, duration: seconds.map(Duration::from_secs) };
            assert_eq!(goal.is_met(totals, elapsed, rounds), met, "{goal:?}");
        }
    }
}
