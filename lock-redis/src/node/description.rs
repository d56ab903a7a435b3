//! Which guarantees hold on one server. No I/O.

use lock_core::backend::Guarantee::{NeverEvicts, SurvivesFailover, SurvivesRestart};
use lock_core::backend::{Finding, uptime};

use super::health::Health;
use super::info::Eviction;
use crate::safety::PROVISIONAL_LASTS;

pub(super) fn findings(health: &Health) -> Vec<Finding> {
    let (all, responsive) = (health.quorum(uptime()).all, health.attached().responsive);
    let eviction = match &health.info.eviction {
        Eviction::Never => NeverEvicts.holds("it has no memory limit, or its policy is noeviction"),
        Eviction::By(policy) => NeverEvicts.fails(format!("maxmemory-policy is {policy}")),
        Eviction::Unknown => NeverEvicts.fails("INFO does not show its policy"),
    };
    let failover = match health.info.replicas {
        _ if all == 0 && health.attached().connected > 0 => {
            SurvivesFailover.fails("min_replicas is 0")
        }
        _ if all == 0 => SurvivesFailover.fails("it shows no replica"),
        Some(_) if responsive < all => {
            SurvivesFailover.fails(format!("only {responsive} of {all} replicas answer"))
        }
        _ => SurvivesFailover
            .holds(format!("each grant and renewal waits for {all} of its replicas")),
    };
    let restart = SurvivesRestart.fails("only with appendfsync always, which INFO does not show");
    let graces = health.monitor.periods.findings(PROVISIONAL_LASTS);
    graces.into_iter().chain([eviction, restart, failover]).collect()
}
