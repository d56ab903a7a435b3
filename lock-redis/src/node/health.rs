//! What a backend knows of one server, over all its connections. No I/O.

use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::monitor::{Backing, Incarnation, Monitor, Server, StoreTime};

use redis::Value;

use super::info::{Attached, Eviction, Info};
use super::membership::{Membership, Slots};
use super::verdict::{Quorum, Replicas};
use crate::format::layout::Slot;
use crate::safety::{Arbiter, CONSULT_EVERY, Safety};

/// How old a survey may be. Just over the arbiter's period, since a probe of an address is one.
const SURVEY_EVERY: Duration = CONSULT_EVERY.saturating_add(Duration::from_millis(200));

/// After a replica has missed a WAIT, how long until calls wait for it again.
const SPARE_LAGGARD: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub(super) struct Health {
    safety: Safety,
    pub(super) arbiter: Arbiter,
    pub(super) monitor: Monitor,
    pub(super) backing: Backing,
    pub(super) info: Info,
    surveyed: Option<Duration>,
    /// `None` off a cluster, and on one that does not say.
    membership: Option<Membership>,
    /// How many replicas the arbiter could promote.
    pub(super) listed: usize,
    /// How many it could promote if those that went down lately came back.
    pub(super) known: usize,
    /// `None` until a cluster node is known to own some slot.
    pub(super) marker_slot: Option<Slot>,
    missed_wait: Option<Duration>,
    /// `None` until it has been tried.
    lacks_wait: Option<bool>,
    /// Whether it is a proxy that sends a script to its first key's shard. `None` until tried.
    pub(super) parts_keys: Option<bool>,
}

impl Health {
    pub(super) fn new(safety: Safety, arbiter: Arbiter) -> Self {
        Self {
            safety,
            arbiter,
            monitor: Monitor::new(safety.periods(arbiter)),
            backing: Backing::new(CONSULT_EVERY),
            info: Info::default(),
            surveyed: None,
            membership: None,
            listed: 0,
            known: 0,
            marker_slot: Some(0),
            missed_wait: None,
            lacks_wait: None,
            parts_keys: None,
        }
    }

    pub(super) fn learn(&mut self, info: Info, now: Duration) {
        if info.clustered && self.arbiter == Arbiter::Address {
            self.arbiter = Arbiter::Cluster;
            self.monitor.periods = self.safety.periods(self.arbiter);
        }
        (self.info, self.surveyed) = (info, Some(now));
    }

    /// Takes in a cluster node's own view, and moves the marker to a slot that the node keeps.
    pub(super) fn learn_membership(&mut self, membership: Membership, fixed: Option<Slot>) {
        let settled = self.membership.is_some();
        let kept = self.marker_slot.filter(|&slot| settled && membership.keeps(slot));
        self.move_marker(match fixed {
            Some(slot) => Some(slot).filter(|&slot| membership.keeps(slot)),
            None => kept.or_else(|| membership.marker_slot()),
        });
        self.listed = membership.replicas;
        // A node that has lost its slots may still have given leases on them.
        if !membership.slots.is_empty() || !settled {
            self.membership = Some(membership);
        }
    }

    pub(super) fn move_marker(&mut self, slot: Option<Slot>) {
        if std::mem::replace(&mut self.marker_slot, slot) != slot {
            self.monitor.forget();
        }
    }

    /// Whether a cluster node's view of itself may have changed.
    pub(super) fn membership_is_due(&self) -> bool {
        let replicas_differ = self.attached().connected != self.listed;
        self.info.clustered && self.membership.is_some() && replicas_differ
    }

    pub(super) fn survey_is_due(&self, now: Duration) -> bool {
        self.surveyed.is_none_or(|at| now >= at + SURVEY_EVERY)
    }

    /// Whether the server says nothing by which a restart would show.
    pub(super) fn is_anonymous(&self) -> bool {
        self.surveyed.is_some() && self.info.run_id.is_none()
    }

    pub(super) fn slots(&self) -> Option<Slots> {
        self.membership.as_ref().map(|membership| membership.slots.clone())
    }

    /// Whether a call for `slot` may just be passing through, to be redirected.
    pub(super) fn may_redirect(&self, slot: Slot) -> bool {
        self.arbiter == Arbiter::Cluster
            && self.membership.as_ref().is_none_or(|membership| !membership.slots.contains(slot))
    }

    /// Lets the marker forget a replica only while the arbiter names this server. Otherwise the
    /// replica that has gone may be the one that was promoted.
    pub(super) fn limit_forgetting(&mut self, now: Duration) {
        let may_forget = self.arbiter == Arbiter::Address || self.backing.is_vouched_for(now);
        let usual = self.safety.periods(self.arbiter).replica_memory;
        self.monitor.periods.replica_memory = if may_forget { usual } else { Duration::MAX };
    }

    /// `database` sets apart the markers that SWAPDB would exchange.
    pub(super) fn describe(&self, database: i64, restarted: bool) -> Server {
        let attached = self.attached();
        Server {
            id: format!("{}/{database}", self.info.run_id.as_deref().unwrap_or_default()),
            term: self.info.followed.clone(),
            restarted,
            replicas: attached.connected.max(self.listed).max(self.known),
            responsive: attached.responsive,
        }
    }

    /// Why this server must not grant until someone acts, if it must not.
    pub(super) fn refusal(&self, server: &str) -> Option<BackendError> {
        let Safety { allow_eviction, min_replicas, .. } = self.safety;
        let mut problems = Vec::new();
        if let Some(version) = &self.info.outdated {
            problems.push(format!("is version {version}, and locks need 6.2 or later"));
        }
        match &self.info.eviction {
            Eviction::By(policy) if !allow_eviction => problems.push(format!(
                "may evict a live lock (maxmemory-policy is {policy}): set the policy to \
                 noeviction, or accept the risk with `allow_eviction(true)` or `?allow_eviction=true`"
            )),
            Eviction::Unknown if !allow_eviction => problems.push(
                "does not show in INFO whether it may evict a live lock: allow INFO, or make sure \
                 that its policy is noeviction and say so with `allow_eviction(true)` or \
                 `?allow_eviction=true`"
                    .to_owned(),
            ),
            _ => {}
        }
        if self.lacks_wait == Some(true) && self.needs_wait() {
            problems.push(
                "has replicas and does not allow WAIT, so they cannot confirm a lock: allow WAIT, or \
                 accept that a failover may lose locks with `min_replicas(0)` or `?min_replicas=0`"
                    .to_owned(),
            );
        }
        if self.parts_keys == Some(true) {
            problems.push(
                "is a proxy that sends a script to the shard of its first key, so locks could not be \
                 renewed: connect to one shard, or turn on its hash tags and use a prefix such as `{locks}:`"
                    .to_owned(),
            );
        }
        let hidden_in = match self.info.replicas {
            None => Some("INFO"),
            Some(_) if self.info.clustered && self.membership.is_none() => Some("CLUSTER NODES"),
            Some(_) => None,
        };
        if let (Some(command), None) = (hidden_in, min_replicas) {
            problems.push(format!(
                "does not show its replicas in {command}: allow {command}, or say how many must \
                 confirm a lock with `min_replicas(N)` or `?min_replicas=N`, which is 0 if it has none"
            ));
        }
        (self.surveyed.is_some() && !problems.is_empty()).then(|| {
            BackendError::refused(format!("Redis at {server} {}", problems.join(". It also ")))
        })
    }

    /// The incarnation under which this server may grant now.
    pub(super) fn admission(
        &self,
        server: &str,
        now: Duration,
    ) -> Result<Incarnation, BackendError> {
        self.refusal(server).map_or(Ok(()), Err)?;
        self.monitor.admission(now).map_err(|why| why.into_error(&format!("Redis at {server}")))
    }

    pub(super) fn quorum(&self, now: Duration) -> Quorum {
        let replicas = Replicas {
            attached: self.attached(),
            listed: self.listed,
            remembered: self.monitor.replicas().max(self.known),
            short_for: self.monitor.short_for(),
            vouched: self.backing.is_vouched_for(now),
            graced: self.safety.grace_covers_provisional(self.arbiter),
        };
        Quorum::of(replicas, self.safety.min_replicas)
    }

    /// How many replicas to wait for: all, unless some are not expected to answer.
    pub(super) fn aim(&self, needed: usize, now: Duration) -> usize {
        let all = self.quorum(now).all;
        let spared = self.missed_wait.is_some_and(|at| now < at + SPARE_LAGGARD);
        if spared || self.attached().responsive < all { needed } else { all }
    }

    /// Whether the routing of scripts, and WAIT, have yet to pass their trials.
    pub(super) fn trials_due(&self) -> (bool, bool) {
        (
            !self.info.clustered && self.parts_keys != Some(false),
            self.needs_wait() && self.lacks_wait != Some(false),
        )
    }

    pub(super) fn learn_of_wait(&mut self, reply: &Value) {
        let Value::ServerError(error) = reply else { return self.lacks_wait = Some(false) };
        let why = error.details().unwrap_or_default().to_ascii_lowercase();
        if error.code() == "NOPERM"
            || ["unknown command", "unsupported", "not supported"].iter().any(|it| why.contains(it))
        {
            self.lacks_wait = Some(true);
        }
    }

    fn needs_wait(&self) -> bool {
        self.quorum(Duration::ZERO).all > 0
    }

    pub(super) fn miss_wait(&mut self, now: Duration) {
        self.missed_wait = Some(now);
    }

    /// Whether some replica is missing, so that leases need the arbiter's word.
    pub(super) fn needs_word(&self, now: Duration) -> bool {
        let all = self.quorum(now).all;
        self.backing.is_provisional() || self.aim(0, now) < all
    }

    /// Whether a hand-off is as good as a grant. Its token shows the server's time.
    pub(super) fn trusts_handoff(&self, subscribed: Duration, time: StoreTime) -> bool {
        subscribed >= self.monitor.connected_since()
            && self.monitor.is_plausible(time)
            && self.quorum(time.received).all == 0
            && self.admission("", time.received).is_ok()
    }

    pub(super) fn attached(&self) -> Attached {
        self.info.replicas.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use lock_core::backend::monitor::{LocalClocks, Reading, Step};

    use super::*;

    #[test]
    fn a_replica_that_has_gone_is_forgotten_only_on_the_arbiters_word() {
        for (vouched, remembered) in [(true, 1), (false, 2)] {
            let (mut health, mut marker) = (Health::new(Safety::default(), Arbiter::Cluster), None);
            for second in (1..700).step_by(10) {
                let now = Duration::from_secs(second);
                let replicas = if second == 1 { 2 } else { 1 };
                let server = Server { replicas, responsive: replicas, ..Server::default() };
                if vouched {
                    health.backing.vouch(now);
                }
                health.limit_forgetting(now);
                let time = StoreTime { micros: second * 1_000_000, sent: now, received: now };
                for _ in 0..3 {
                    let stored = marker.as_ref().map(String::as_bytes);
                    let reading = Reading { marker: stored, time, connected: Duration::ZERO };
                    let (step, _) = health.monitor.observe(&reading, &server, LocalClocks::read());
                    if let Step::Write(new) = step {
                        marker = Some(new);
                    }
                }
            }
            assert_eq!(health.monitor.replicas(), remembered);
        }
    }
}
