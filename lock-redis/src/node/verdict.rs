//! Which of a server's answers count. No I/O, no clock and no state.

use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::monitor::Incarnation;

use super::info::Attached;
use crate::failure::{Failure, Remedy};
use crate::script::op::{Action, Answer};

/// How long grants wait for a replica that has fallen silent before they go on without it.
const WAIT_FOR_SILENT: Duration = Duration::from_secs(5);

/// What is known of a primary's replicas.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Replicas {
    pub(super) attached: Attached,
    /// How many the sentinels or the cluster could promote, attached or not.
    pub(super) listed: usize,
    /// The most that any process has seen lately.
    pub(super) remembered: usize,
    /// For how long fewer than that have answered.
    pub(super) short_for: Duration,
    /// The arbiter has just named this server as the primary.
    pub(super) vouched: bool,
    /// A successor's grace outlasts that word.
    pub(super) graced: bool,
}

/// How many replicas must confirm a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Quorum {
    pub(super) grant: usize,
    pub(super) renewal: usize,
    /// With fewer than this, a lease is provisional.
    pub(super) all: usize,
}

impl Quorum {
    pub(super) fn of(replicas: Replicas, min_replicas: Option<usize>) -> Self {
        let Attached { connected, online, responsive } = replicas.attached;
        let all = connected.max(replicas.listed).max(replicas.remembered);
        // With the primary, this many make a majority of the shard.
        let majority = |replicas: usize| replicas.div_ceil(2);
        let expected = majority(online.max(replicas.listed.saturating_sub(connected - online)));
        let (grant, renewal) = match min_replicas {
            Some(0) => return Self::default(),
            // Any replica that does not answer may have been promoted.
            least if !replicas.vouched => [all.max(least.unwrap_or(0)); 2].into(),
            Some(least) => (least, least),
            None if !replicas.graced => (expected, expected),
            None if replicas.short_for >= WAIT_FOR_SILENT => (majority(responsive), 0),
            None => (expected, 0),
        };
        Self { grant, renewal, all: all.max(grant) }
    }

    pub(super) fn needed_by(self, action: Action) -> usize {
        match action {
            Action::Acquire => self.grant,
            action if action.is_renewal() => self.renewal,
            _ => 0,
        }
    }
}

/// What is known once a batch has been answered.
pub(super) struct Evidence<'a> {
    pub(super) server: &'a str,
    /// The incarnation under which the batch was sent, if grants were allowed then.
    pub(super) asked_under: Option<Incarnation>,
    pub(super) admission: Result<Incarnation, BackendError>,
    /// Why the connection does not lead to the primary, if it does not.
    pub(super) deposed: Option<Failure>,
    pub(super) quorum: Quorum,
    pub(super) vouched: bool,
    pub(super) confirmed: usize,
}

#[derive(Debug)]
pub(super) enum Verdict {
    /// It counts, and gives nobody a lease.
    Stands,
    /// It gives a lease that survives any failover.
    Replicated,
    /// It gives a lease that is good while the arbiter vouches for this server.
    Provisional,
    Void(Failure),
}

pub(super) fn verdict(action: Action, answer: &Answer, evidence: &Evidence<'_>) -> Verdict {
    let Evidence { server, quorum, confirmed, .. } = *evidence;
    let void =
        |remedy, error: BackendError| Verdict::Void(Failure::new(remedy, error.with_effect()));
    if !action.needs_replicas() {
        return Verdict::Stands;
    }
    if let Some(failure) = &evidence.deposed {
        return void(Remedy::FindPrimary, failure.error.clone());
    }
    match &evidence.admission {
        _ if action != Action::Acquire => {}
        Err(error) => return void(Remedy::None, error.clone()),
        Ok(now) if evidence.asked_under == Some(*now) => {}
        Ok(_) => {
            let why = format!("Redis at {server} changed during the call");
            return void(Remedy::None, BackendError::new(why));
        }
    }
    let needed = quorum.needed_by(action);
    match answer {
        Answer::NotHeld | Answer::Revoked | Answer::InGroup => Verdict::Stands,
        _ if confirmed < needed => {
            let (remedy, doubt) = match evidence.vouched {
                true => (Remedy::FindPrimary, ""),
                false => (Remedy::Consult, ", and nothing else shows that it is still the primary"),
            };
            let why = format!(
                "Redis at {server}: {confirmed} of the {needed} replicas needed confirmed the \
                 lock{doubt}"
            );
            void(remedy, BackendError::new(why))
        }
        Answer::Granted { .. } | Answer::Done if confirmed < quorum.all => Verdict::Provisional,
        Answer::Granted { .. } | Answer::Done => Verdict::Replicated,
        _ => Verdict::Stands,
    }
}

#[cfg(test)]
mod tests;
