//! Every timing rule, as constants and pure functions.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::clock::{Clock, Length, Tick};

/// How long a place in a queue lasts, and so the most that waiters who died some time ago can delay
/// live ones. It spans a stall that callers outlast with the usual `store_timeout`.
pub(crate) const PLACE: Duration = Duration::from_millis(5750);

/// How often a waiter renews its place, which is also when it notices a lost wake-up.
/// `PLACE`, `alive_for` and `handoff_stale_after` must each span this and a round trip.
pub(crate) const PLACE_REFRESH: Duration = Duration::from_secs(1);

/// How old the watchdog's connection may be before a call has it checked in the background.
pub(crate) const PREPARE_EVERY: Duration = Duration::from_secs(5);

/// After this long without a check, no body starts until there has been one.
pub(crate) const PREPARED_FOR: Duration = Duration::from_secs(15);

/// How often a backend may check on its servers while locks are held.
pub(crate) const PATROL: Duration = Duration::from_millis(500);

/// The pauses between repeated releases that chase an acquire which may still be on its way.
pub(crate) const SWEEPS: [Duration; 5] = [
    Duration::from_millis(25),
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_millis(1500),
    Duration::from_secs(4),
];

/// How long a call that has already failed waits for its own clean-up.
pub(crate) const CLEAN_UP_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// How long an exiting thread waits for the releases of guards that it dropped.
pub(crate) const FLUSH_AT_EXIT: Duration = Duration::from_secs(1);

/// The watchdog's longest sleep while it has work ahead. Timers stand still while a machine is
/// suspended, so this is how soon after a wake-up the holders are told.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// The least time in which to confirm a grant that crossed with bad news from the store.
pub(crate) const CONFIRM_CROSSED: Duration = Duration::from_millis(500);

/// How long a backend waits for an answer at least. A short lease's renewal is repeated sooner, but
/// its late answer is still of use, and a connection takes several round trips to replace.
pub const LEAST_PATIENCE: Duration = Duration::from_millis(500);

/// How long a lock is held before that is logged, unless the manager is told otherwise.
pub(crate) const LONG_HOLD: Duration = Duration::from_mins(10);

/// How long one attempt may take: half of `store_timeout`, which leaves room for a new connection.
pub(crate) fn patience(store_timeout: Duration) -> Duration {
    store_timeout / 2
}

/// Whether an attempt made `at` that time has a fair chance to end before its caller gives up.
pub(crate) fn is_worth_trying(at: Tick, give_up_at: Tick, patience: Duration) -> bool {
    at + patience / 4 < give_up_at
}

/// Whether a release failed so quickly that a second try fits in what is `left` of its patience.
pub(crate) fn failed_quickly(left: Duration, patience: Duration) -> bool {
    left > patience / 2
}

/// How long the first keys of a call are renewed after it was last polled. A waiting call is
/// polled at least once for each attempt and each renewal of its place.
pub(crate) fn unattended_for(patience: Duration) -> Duration {
    patience + PLACE
}

/// How long the store could keep something of a claim, and so how long its release is worth trying.
pub(crate) fn lifetime_in_store(ttl: Length, min_hold: Length) -> Length {
    ttl.max(min_hold).max(PLACE.into())
}

/// What a fixed lease asks for when it is checked: what it has left, which puts back any time that
/// a step of the store's clock took away.
pub(crate) fn rest_of_fixed_lease(trusted_for: Length, ttl: Length) -> Length {
    trusted_for + margin(ttl)
}

/// Until when a lease may be trusted.
pub(crate) fn valid_until(sent: Tick, lease: Length) -> Tick {
    sent + (lease - margin(lease))
}

/// How long before the store's a lease ends: 1% for clock drift, and up to 100 ms in which to
/// wake and drop the body before the store lets anyone else in.
fn margin(lease: Length) -> Length {
    lease / 100 + (lease / 10).min(Length::from_millis(100))
}

/// A third of the way through the lease, moved back to a grid so that neighbours share a batch.
/// Virtual time has no grid, whose phase would make one run of a test differ from the next.
pub(crate) fn renew_at(sent: Tick, ttl: Length, clock: Clock) -> Tick {
    match clock {
        Clock::Real => (sent + ttl / 3).round_down((ttl / 12).min(Length::from_millis(16))),
        Clock::Virtual => sent + ttl / 3,
    }
}

/// A grant that took longer than this to arrive is asked for again before the body starts.
pub(crate) fn stale_after(ttl: Length) -> Duration {
    (ttl / 3).min(Length::from_millis(1000)).get()
}

/// For how long after it has asked a waiter counts as alive, and is handed its whole lease. One
/// that dies just then costs the others a `ttl`, as a holder would.
pub(crate) fn alive_for(ttl: Length) -> Length {
    // If its notice were lost, a shorter lease would be over before the waiter asked again.
    if ttl < (PLACE_REFRESH * 2).into() {
        Length::ZERO
    } else {
        (ttl / 4).min(Length::from_millis(1750))
    }
}

/// A hand-off's lease counts from the waiter's last request. If that is older than this, the
/// waiter asks again before the body starts.
pub(crate) fn handoff_stale_after(ttl: Duration) -> Duration {
    (ttl / 3).min(Duration::from_secs(2))
}

/// How long a call that will not wait bears with a key that it found taken in a `round` of several.
/// The rival may have taken it out of order, and be about to give it back.
pub(crate) fn let_rival_withdraw(round: Duration) -> Duration {
    round.saturating_mul(4).min(Duration::from_secs(1))
}

/// How soon a grant must arrive once an earlier one has been late. One late answer may be the task's own delay, but two are
/// a slow store.
pub(crate) fn stale_again_after(ttl: Duration) -> Duration {
    ttl / 2
}

/// How long one renewal may take and still leave time to try a new connection.
pub(crate) fn renewal_patience(ttl: Duration, lease_left: Duration, usual: Duration) -> Duration {
    let of_what_is_left = (lease_left / 2).max(Duration::from_secs(1));
    (ttl / 4).max(Duration::from_millis(100)).min(of_what_is_left).min(usual)
}

/// Retries crowd together as a lease runs out, so that an outage which ends in time is survived.
pub(crate) fn longest_renewal_pause(lease_left: Duration) -> Duration {
    (lease_left / 4).max(Duration::from_millis(5))
}

/// Jittered pauses that double from 5 ms, and never run out.
#[derive(Debug)]
pub(crate) struct Pauses(backon::ExponentialBackoff);

impl Pauses {
    /// For a caller who waits on the answer. Jitter makes the longest pause 400 ms.
    pub(crate) fn brisk() -> Self {
        Self::up_to(Duration::from_millis(200))
    }

    /// For background work. Jitter makes the longest pause 1 s.
    pub(crate) fn patient() -> Self {
        Self::up_to(Duration::from_millis(500))
    }

    fn up_to(longest: Duration) -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(5))
            .with_max_delay(longest)
            .with_jitter()
            .without_max_times();
        Self(pauses.build())
    }

    pub(crate) fn next(&mut self) -> Duration {
        self.0.next().unwrap_or(PLACE_REFRESH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ttl_is_renewed_well_inside_a_validity_that_ends_before_the_stores() {
        let mut random = fastrand::Rng::with_seed(1);
        let sent = Clock::Real.now();
        for _ in 0..10_000 {
            let ttl = Length::from(Duration::from_secs_f64(0.05 * 2_f64.powf(random.f64() * 25.6)));
            assert!(renew_at(sent, ttl, Clock::Real) >= sent + ttl / 5, "{ttl:?}");
            assert!(renew_at(sent, ttl, Clock::Real) + ttl / 2 < valid_until(sent, ttl), "{ttl:?}");
            assert!(valid_until(sent, ttl) + ttl / 100 < sent + ttl, "{ttl:?}");
        }
    }

    #[test]
    fn the_longest_wait_saturates() {
        assert!(
            Clock::Real.now() + Duration::MAX > Clock::Real.now() + Duration::from_secs(1 << 32)
        );
    }
}
