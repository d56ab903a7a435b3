//! The lengths of the workers' leases, by which faults are also timed.

use std::time::Duration;

/// Lapses within the longer faults.
pub(crate) const SHORT_TTL: Duration = Duration::from_secs(1);
/// The least with which a waiter takes a hand-off without asking again.
pub(crate) const HANDOFF_TTL: Duration = Duration::from_secs(3);
/// Outlasts a failover with no renewal, and keeps a leaked lock in sight until the end.
pub(crate) const LONG_TTL: Duration = Duration::from_secs(15);
