//! etcd's leases, which many entries share and nobody keeps alive.
//!
//! A lease for each call could not be batched, and one for the whole process would keep abandoned
//! entries. So an entry is renewed by moving it to a later lease, which goes through consensus.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::{round_up, uptime};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::cluster::failure::malformed;
use crate::cluster::flight::{Flight, launch};
use crate::cluster::session::Session;
use crate::rpc::LeaseGrant;

const SECOND: Duration = Duration::from_secs(1);

/// The next lease is opened this long before the present one is of no more use.
const LEAD: Duration = Duration::from_millis(350);

/// An opening that takes longer may have been dropped by a change of leader.
const SLOW_OPENING: Duration = Duration::from_millis(500);

/// An id's low bits are its end in milliseconds, and then a few that tell runtimes apart.
const TIME_BITS: u32 = 44;
const SPARE_BITS: u32 = 4;

/// How long an entry must last from `from`, and how much longer it may.
#[derive(Clone, Copy)]
pub(crate) struct Term {
    from: Duration,
    length: Duration,
    slack: Duration,
}

impl Term {
    /// For an entry that is usually released first. Its lease stays in etcd to the end, so a long
    /// one serves for longer, which keeps their number down.
    pub(crate) fn at_least(length: Duration) -> Self {
        Self { slack: SECOND.max(length / 64), ..Self::about(length) }
    }

    /// For an entry that is left to run out.
    pub(crate) fn about(length: Duration) -> Self {
        Self { from: uptime(), length, slack: SECOND }
    }

    fn seconds(self) -> u64 {
        round_up(self.length + self.slack, SECOND)
    }

    /// The manager allows for drift over the length, but not over the slack.
    fn earliest_end(self) -> Duration {
        self.from + self.length + self.slack / 50
    }

    fn latest_end(self) -> Duration {
        uptime() + Duration::from_secs(self.seconds())
    }
}

/// The leases that one backend has opened. Their ids rise with their ends.
pub(crate) struct OpenLeases {
    /// Random high bits.
    base: i64,
    epoch: Duration,
    ids: Mutex<BTreeSet<i64>>,
}

impl OpenLeases {
    pub(crate) fn new() -> Self {
        let base = fastrand::i64(1..1 << (63 - TIME_BITS)) << TIME_BITS;
        Self { base, epoch: uptime(), ids: Mutex::default() }
    }

    /// `new`, unless `present` is one of these that ends later.
    pub(crate) fn later_of(&self, present: i64, new: i64) -> i64 {
        if present >> TIME_BITS == self.base >> TIME_BITS { present.max(new) } else { new }
    }

    pub(crate) fn forget_all(&self) {
        self.ids.lock().clear();
    }

    /// A lease for `term`, if that needs no request.
    pub(crate) fn at_hand(&self, term: Term) -> Option<i64> {
        let ends = self.first_after(term.earliest_end())..self.first_after(term.latest_end());
        self.ids.lock().range(ends).next_back().copied()
    }

    fn first_after(&self, end: Duration) -> i64 {
        self.base + (((end - self.epoch).as_millis() as i64 + 1) << SPARE_BITS)
    }

    fn add(&self, id: i64) {
        let mut ids = self.ids.lock();
        *ids = ids.split_off(&self.first_after(uptime()));
        ids.insert(id);
    }
}

/// Opens leases on one runtime.
pub(crate) struct Leases {
    pub(crate) open: Arc<OpenLeases>,
    session: Arc<Session>,
    /// By their seconds, each with the time at which it was asked for.
    opening: Mutex<FxHashMap<u64, (Duration, Flight<i64>)>>,
}

impl Leases {
    pub(crate) fn new(open: Arc<OpenLeases>, session: Arc<Session>) -> Self {
        Self { open, session, opening: Mutex::default() }
    }

    pub(crate) async fn get(&self, term: Term, patience: Duration) -> Result<i64, BackendError> {
        let Some(id) = self.open.at_hand(term) else {
            return self.opening(term, patience).await;
        };
        if id < self.open.first_after(term.earliest_end() + LEAD) {
            drop(self.opening(term, patience));
        }
        Ok(id)
    }

    fn opening(&self, term: Term, patience: Duration) -> Flight<i64> {
        let (mut opening, now, seconds) = (self.opening.lock(), uptime(), term.seconds());
        // One that was asked for so lately ends late enough, since the slack is a second or more.
        opening.retain(|_, (asked, flight)| now - *asked < SLOW_OPENING && flight.peek().is_none());
        let (_, flight) = opening.entry(seconds).or_insert_with(|| {
            let (open, session) = (Arc::clone(&self.open), Arc::clone(&self.session));
            (now, launch(grant(open, session, seconds, patience)))
        });
        flight.clone()
    }
}

async fn grant(
    open: Arc<OpenLeases>,
    session: Arc<Session>,
    seconds: u64,
    patience: Duration,
) -> Result<i64, BackendError> {
    let link = session.link().await?;
    let end = uptime() + Duration::from_secs(seconds);
    let id = open.first_after(end) - fastrand::i64(1..=1 << SPARE_BITS);
    let request = LeaseGrant { seconds: seconds as i64, id };
    let answer = session.call_on(&link, request, patience.into()).await;
    let answer = answer.map_err(BackendError::without_effect)?;
    if answer.id != id || answer.seconds < seconds as i64 {
        return Err(malformed().without_effect());
    }
    open.add(id);
    Ok(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_serves_only_terms_that_it_outlasts_by_little() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut served = 0;
        for _ in 0..5000 {
            let open = OpenLeases::new();
            let length = Duration::from_secs_f64(0.05 * 2_f64.powf(random.f64() * 25.6));
            let (term, slack) = (Term::at_least(length), SECOND.max(length / 64));
            let end = term.from + length + slack.mul_f64(random.f64() * 4.0) - slack.min(length);
            open.add(open.first_after(end) - 1);
            if open.at_hand(term).is_some() {
                assert!(end > term.from + length, "{length:?}");
                assert!(end <= uptime() + length + slack + SECOND * 101 / 100, "{length:?}");
                served += 1;
            }
        }
        assert!(served > 1000, "{served}");
    }

    #[test]
    fn a_renewal_keeps_a_later_lease_of_its_own_only() {
        let open = OpenLeases::new();
        let [early, late] = [1, 2].map(|n| open.first_after(uptime() + SECOND * n));
        let foreign = late ^ (1 << TIME_BITS);
        assert_eq!([open.later_of(early, late), open.later_of(late, early)], [late; 2]);
        assert_eq!(open.later_of(foreign, early), early);
    }
}
