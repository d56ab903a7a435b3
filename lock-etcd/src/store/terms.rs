//! How long leases must last, and how long those that were opened do. There is no I/O here.
//!
//! Times are [`uptime`]s. A lease counts from before it was asked for.

use std::time::Duration;

use lock_core::backend::{Sweeper, round_up, uptime};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

const SECOND: Duration = Duration::from_secs(1);

/// A lease should outlast a request's time in the queue. etcd's shortest is longer anyway.
const SHORTEST: Duration = Duration::from_millis(900);

/// How long an entry must last from `from`, and how much longer it may.
#[derive(Clone, Copy)]
pub(crate) struct Term {
    from: Duration,
    length: Duration,
    slack: Duration,
}

/// The life of one lease.
#[derive(Clone, Copy)]
pub(super) struct Life {
    pub(super) asked: Duration,
    pub(super) seconds: u64,
}

impl Term {
    /// For an entry that is usually released first. Its lease stays in etcd to the end, so a long
    /// one serves for longer, which keeps their number down. Close lengths also share one.
    pub(crate) fn at_least(length: Duration) -> Self {
        let slack = SECOND * (1 << (length.as_secs() / 128).max(1).ilog2());
        Self { slack, ..Self::about(length) }
    }

    /// For an entry that is left to run out.
    pub(crate) fn about(length: Duration) -> Self {
        Self { from: uptime(), length: length.max(SHORTEST), slack: SECOND }
    }

    pub(super) fn seconds(self) -> u64 {
        round_up(self.length + self.slack, self.slack) * self.slack.as_secs()
    }

    /// Whether a lease would still serve such a term `later`.
    ///
    /// The end of a longer lease never does. Clocks have drifted for all of its life, and a new
    /// leader gives it all of that again.
    pub(super) fn is_served_by(self, life: Life, later: Duration) -> bool {
        // The manager allows for drift over the length, but not over the rest.
        let drift = self.slack * 2 / 100;
        life.seconds == self.seconds() && life.end() >= self.from + later + self.length + drift
    }
}

impl Life {
    pub(super) fn end(self) -> Duration {
        self.asked + Duration::from_secs(self.seconds)
    }

    /// Whether it is sure to end no sooner, though clocks drift apart over its longer life.
    fn outlasts(self, other: Self) -> bool {
        let drift = Duration::from_secs(self.seconds.saturating_sub(other.seconds)) / 100;
        self.end() >= other.end() + drift
    }
}

/// The leases that one backend has opened, by id.
#[derive(Default)]
pub(crate) struct Lives(Mutex<(FxHashMap<i64, Life>, Sweeper)>);

impl Lives {
    pub(super) fn add(&self, id: i64, life: Life) {
        let (lives, sweeper) = &mut *self.0.lock();
        sweeper.sweep(lives, |other| other.end() > life.asked);
        lives.insert(id, life);
    }

    pub(super) fn has_ended(&self, id: i64) -> bool {
        self.0.lock().0.get(&id).is_some_and(|life| life.end() <= uptime())
    }

    /// The lease for a renewal, which must not shorten the `present` one.
    pub(crate) fn later_of(&self, present: i64, new: i64) -> i64 {
        let (lives, _) = &*self.0.lock();
        let stays = |life: &Life| lives.get(&new).is_none_or(|&new| life.outlasts(new));
        if lives.get(&present).is_some_and(stays) { present } else { new }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_serves_only_terms_of_its_own_length_that_it_outlasts() {
        let (mut random, mut served) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let length = Duration::from_secs_f64(0.05 * 2_f64.powf(random.f64() * 25.6));
            let (asked, mut term) = (uptime(), Term::at_least(length));
            let life = Life { asked, seconds: term.seconds() };
            term.from = asked + term.slack.mul_f64(random.f64() * 3.0);
            if term.is_served_by(life, Duration::ZERO) {
                let sure_end = asked + Duration::from_secs(life.seconds).mul_f64(0.99);
                assert!(sure_end >= term.from + length.mul_f64(0.99), "{length:?}");
                served += 1;
            }
            let shorter =
                Term { from: life.end() - term.length - term.slack, ..Term::about(length / 2) };
            assert!(
                shorter.seconds() == life.seconds || !shorter.is_served_by(life, Duration::ZERO)
            );
        }
        assert!(served > 1000, "{served}");
    }

    #[test]
    fn a_renewal_keeps_a_lease_only_while_it_is_sure_to_be_the_later() {
        let lives = Lives::default();
        for (id, asked, seconds) in [(1, 0, 31), (2, 10, 31), (3, 0, 1000), (4, 965, 31)] {
            lives.add(id, Life { asked: SECOND * asked, seconds });
        }
        for (present, new, kept) in [(1, 2, 2), (2, 1, 2), (3, 2, 3), (3, 4, 4), (9, 1, 1)] {
            assert_eq!(lives.later_of(present, new), kept, "{present} against {new}");
        }
    }
}
