//! The rounds in which a hold's leases are renewed.

use std::sync::Arc;

use super::{Grants, Hold, Phase, State};
use crate::backend::BackendError;
use crate::error::LossReason;
use crate::lease::renewal_state::Doubts;
use crate::time::{Length, Tick, rules};

/// The keys to renew now.
pub(crate) struct RenewalRound {
    pub(crate) grants: Grants,
    /// The length to ask for.
    pub(crate) ttl: Length,
    /// A fixed lease is only checked, and its deadline stays.
    pub(crate) extends: bool,
    doubts: Doubts,
}

impl Hold {
    /// Makes a renewal due, even if one is under way, since that one may hang or be pausing. The
    /// hold ends at `confirm_by` without it.
    pub(crate) fn doubt(&self, confirm_by: Tick) {
        self.state.lock().renewal.doubt(confirm_by);
    }

    /// Starts a round of renewal, if one is due.
    pub(crate) fn begin_round(&self, now: Tick) -> Option<RenewalRound> {
        let mut state = self.state.lock();
        if state.end.is_some() || now < state.renewal.next_round() {
            return None;
        }
        if matches!(state.phase, Phase::Acquiring { attended_until } if now >= attended_until) {
            state.end = Some((LossReason::Expired, 0));
            return None;
        }
        state.renewal.begin();
        Some(self.round_of(&state, now))
    }

    /// A round outside the watchdog's schedule.
    pub(crate) fn extra_round(&self) -> RenewalRound {
        self.round_of(&self.state.lock(), self.clock.now())
    }

    /// Records renewals of the first keys, each confirmed until the given time. They come too
    /// late if the deadline has passed: the body may have been told already.
    pub(crate) fn extend(&self, confirmed: impl IntoIterator<Item = Tick>, now: Tick) {
        if self.loss(now).is_some() {
            return;
        }
        let mut state = self.state.lock();
        for (grant, until) in state.grants.iter_mut().zip(confirmed) {
            grant.valid_until = grant.valid_until.max(until);
        }
        state.valid_until = state.grants.iter().map(|grant| grant.valid_until).min().unwrap_or(now);
    }

    pub(crate) fn note_failure(&self, error: BackendError) {
        self.state.lock().last_failure = Some(Arc::new(error));
    }

    /// Whether a doubt has put another round in this one's place.
    pub(crate) fn has_superseded(&self, round: &RenewalRound) -> bool {
        self.state.lock().renewal.doubts() != round.doubts
    }

    /// Ends the round that `begin_round` started. `sent` is its earliest confirmed request.
    pub(crate) fn end_round(&self, round: &RenewalRound, sent: Tick) {
        let mut state = self.state.lock();
        if state.renewal.doubts() != round.doubts || state.end.is_some() {
            return;
        }
        state.renewal.confirm();
        state.last_failure = None;
        if !self.is_fixed(&state) {
            state.renewal.bring_forward(rules::renew_at(sent, self.options.ttl, self.clock));
        }
    }

    fn round_of(&self, state: &State, now: Tick) -> RenewalRound {
        let (whole, extends) = (self.options.ttl, !self.is_fixed(state));
        let ttl = if extends {
            whole
        } else {
            rules::rest_of_fixed_lease((state.valid_until - now).into(), whole)
        };
        RenewalRound { grants: state.grants.clone(), ttl, extends, doubts: state.renewal.doubts() }
    }

    /// A fixed lease is still renewed while its call waits for further keys.
    pub(super) fn is_fixed(&self, state: &State) -> bool {
        !self.options.renew && state.started().is_some()
    }
}
