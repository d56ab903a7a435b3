//! What a backend knows of its server, and what that means for its answers. No I/O.
//!
//! Nothing shows an ordinary role whether a standby has a commit. So while there are standbys,
//! every lease is provisional, and the arbiter is the address.

use std::time::Duration;

use lock_core::backend::Doubt;
use lock_core::backend::monitor::{Backing, Monitor, Periods};

use crate::connection::graces::Graces;

/// How often a backend in use checks where a new connection leads. Each costs the server a process.
pub(crate) const PROBE_EVERY: Duration = Duration::from_secs(3);

/// How long a standby that has gone still counts as one that could be promoted.
const STANDBY_MEMORY: Duration = Duration::from_secs(600);

/// One run of one server.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    /// When it started, in microseconds.
    pub(crate) started: i64,
    /// Its timeline, if it has ever been promoted.
    pub(crate) timeline: Option<String>,
}

pub(crate) struct Health {
    pub(crate) monitor: Monitor,
    pub(crate) backing: Backing,
    pub(crate) identity: Option<Identity>,
    /// How many standbys were connected at the last survey.
    pub(crate) senders: usize,
}

impl Health {
    pub(crate) fn new(Graces { restart, failover }: Graces) -> Self {
        let periods = Periods {
            restart_grace: restart,
            failover_grace: failover.unwrap_or(restart.saturating_mul(5)),
            replica_memory: STANDBY_MEMORY,
        };
        Self {
            monitor: Monitor::new(periods),
            backing: Backing::new(PROBE_EVERY),
            identity: None,
            senders: 0,
        }
    }

    /// Whether a lease may be believed now: no standby could have taken over, or none has.
    pub(crate) fn backs_a_lease(&mut self, now: Duration) -> bool {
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
    pub(crate) fn lapse(&mut self, answered: bool, now: Duration) -> Option<Doubt> {
        let suspect = answered || self.senders < self.monitor.replicas();
        suspect.then(|| self.backing.lapse(now)).flatten()
    }

    /// Whether a hand-off is as good as a grant.
    pub(crate) fn trusts_handoffs(&mut self, now: Duration) -> bool {
        self.monitor.admission(now).is_ok() && self.backs_a_lease(now)
    }
}
