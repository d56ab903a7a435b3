//! The lengths of the workers' leases, by which faults are also timed.

use std::time::Duration;

/// Lapses within the longer faults.
pub(crate) const SHORT_TTL: Duration = Duration::from_secs(1);
/// Outlasts most faults, and has more room for a hand-off to be taken without asking again.
pub(crate) const MEDIUM_TTL: Duration = Duration::from_secs(3);
/// Outlasts a failover with no renewal, and keeps a leaked lock in sight until the end.
pub(crate) const LONG_TTL: Duration = Duration::from_secs(15);
/// The period of `once_per`.
pub(crate) const PERIOD: Duration = Duration::from_secs(1);
/// One that ends within the shortest lease, and one that outlasts it.
pub(crate) const MIN_HOLDS: [Duration; 2] =
    [Duration::from_millis(400), Duration::from_millis(1500)];
