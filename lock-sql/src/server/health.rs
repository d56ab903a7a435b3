//! What a backend knows of its server, and what that means for its answers. No I/O.
//!
//! Nothing shows an ordinary role whether a standby has a commit. So while there are standbys,
//! every lease is provisional, and the arbiter is the address.

use std::time::Duration;

use lock_core::backend::Doubt;
use lock_core::backend::monitor::{Backing, Monitor, Periods};

use super::settings::Settings;

/// How often a backend in use checks where a new connection leads. Each costs the server a process.
pub(super) const PROBE_EVERY: Duration = Duration::from_secs(3);

/// The longest that a provisional lease outlasts the last probe.
pub(super) const PROVISIONAL_LASTS: Duration = Backing::lasts(PROBE_EVERY);

/// How long a standby that has gone still counts as one that could be promoted.
const STANDBY_MEMORY: Duration = Duration::from_mins(10);

pub(super) struct Health {
    pub(super) monitor: Monitor,
    pub(super) backing: Backing,
    /// That of the last survey, unless that found the server unfit.
    pub(super) fingerprint: Option<u64>,
    /// How many standbys were connected at the last survey.
    pub(super) senders: usize,
}

impl Health {
    pub(super) fn new(&Settings { restart_grace, failover_grace, .. }: &Settings) -> Self {
        let periods = Periods {
            restart_grace,
            failover_grace: failover_grace.unwrap_or(restart_grace.saturating_mul(5)),
            replica_memory: STANDBY_MEMORY,
        };
        Self {
            monitor: Monitor::new(periods),
            backing: Backing::new(PROBE_EVERY),
            fingerprint: None,
            senders: 0,
        }
    }

    /// Whether a survey must come before a grant.
    pub(super) fn is_unknown(&self) -> bool {
        self.monitor.is_unknown() || self.fingerprint.is_none()
    }

    /// Whether a lease may be believed now: no standby could have taken over, or none has.
    pub(super) fn backs_a_lease(&mut self, now: Duration) -> bool {
        let (provisional, vouched) =
            (self.monitor.replicas() > 0, self.backing.is_vouched_for(now));
        match provisional {
            true if vouched => self.backing.rely(now),
            true => return false,
            false => self.backing.replicated(now),
        }
        true
    }

    /// What to tell holders when no new connection has reached the server for too long.
    ///
    /// If it answers nothing while its standbys were following, that is an outage, which leases
    /// outlast. If it `answered` on an old connection, or a standby had gone, it may be a failover.
    pub(super) fn lapse(&mut self, answered: bool, now: Duration) -> Option<Doubt> {
        let suspect = answered || self.senders < self.monitor.replicas();
        suspect.then(|| self.backing.lapse(now)).flatten()
    }

    /// Whether a hand-off is as good as a grant.
    pub(super) fn trusts_handoffs(&mut self, now: Duration) -> bool {
        !self.is_unknown() && self.monitor.admission(now).is_ok() && self.backs_a_lease(now)
    }
}
