//! The safety settings, and the graces that follow from them.

use std::time::Duration;

use lock_core::backend::monitor::{Backing, Periods};

/// How often an arbiter is asked while the backend is in use.
pub(crate) const CONSULT_EVERY: Duration = Duration::from_secs(1);

/// The longest that a provisional lease outlasts the arbiter's last word.
pub(crate) const PROVISIONAL_LASTS: Duration = Backing::lasts(CONSULT_EVERY);

/// How long a replica that has gone may yet come back, on the other side of a split.
pub(crate) const REPLICA_MEMORY: Duration = Duration::from_mins(10);

/// Who decides which server is the primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arbiter {
    /// Whichever server a new connection reaches.
    Address,
    #[cfg(feature = "sentinel")]
    Sentinels,
    /// A majority of the cluster's primaries.
    Cluster,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Safety {
    pub(crate) restart_grace: Duration,
    pub(crate) failover_grace: Option<Duration>,
    pub(crate) min_replicas: Option<usize>,
    pub(crate) allow_eviction: bool,
}

impl Default for Safety {
    fn default() -> Self {
        Self {
            restart_grace: Duration::from_secs(2),
            failover_grace: None,
            min_replicas: None,
            allow_eviction: false,
        }
    }
}

impl Safety {
    /// An address needs the longer grace, since clients cache names.
    pub(crate) fn periods(&self, arbiter: Arbiter) -> Periods {
        let graces = if arbiter == Arbiter::Address { 5 } else { 3 };
        Periods {
            restart_grace: self.restart_grace,
            failover_grace: self
                .failover_grace
                .unwrap_or(self.restart_grace.saturating_mul(graces)),
            replica_memory: REPLICA_MEMORY,
        }
    }

    /// Whether a successor's grace outlasts every provisional lease of its predecessor.
    pub(crate) fn grace_covers_provisional(&self, arbiter: Arbiter) -> bool {
        self.periods(arbiter).failover_grace >= PROVISIONAL_LASTS
    }
}
