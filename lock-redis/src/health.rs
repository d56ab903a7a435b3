//! What INFO says about a server, and what that means for its grants. No I/O.

use std::time::{Duration, Instant};

use lock_core::BackendError;

use crate::context::Safety;

/// A cluster node answers CLUSTERDOWN for this long after it starts, to renewals too.
const CLUSTER_START: Duration = Duration::from_secs(2);

/// One reading of INFO. A proxy may leave out any field, which then reads as harmless.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Info<'a> {
    run_id: Option<&'a str>,
    /// The least time that the server can have been up. It counts whole seconds.
    age: Option<Duration>,
    loading: bool,
    pub(crate) clustered: bool,
    evicts_by: Option<&'a str>,
    online_replicas: usize,
    syncing_replicas: usize,
}

impl<'a> Info<'a> {
    pub(crate) fn parse(text: &'a str) -> Self {
        let mut info = Self::default();
        let (mut uptime, mut micros, mut limited) = (None, 0, false);
        for (name, value) in text.lines().filter_map(|line| line.split_once(':')) {
            match name {
                "run_id" => info.run_id = Some(value),
                "uptime_in_seconds" => uptime = value.parse::<u32>().ok(),
                "server_time_usec" => micros = value.parse().unwrap_or(0_u64) % 1_000_000,
                "loading" => info.loading = value == "1",
                "cluster_enabled" => info.clustered = value == "1",
                "maxmemory" => limited = value != "0",
                "maxmemory_policy" => {
                    info.evicts_by = Some(value).filter(|&policy| policy != "noeviction")
                }
                _ if name.starts_with("slave") && value.contains("state=online") => {
                    info.online_replicas += 1
                }
                _ if name.starts_with("slave") && value.contains("state=") => {
                    info.syncing_replicas += 1
                }
                _ => {}
            }
        }
        info.evicts_by = info.evicts_by.filter(|_| limited);
        info.age = uptime.map(|seconds| {
            (Duration::from_secs(seconds.into()) + Duration::from_micros(micros))
                .saturating_sub(Duration::from_secs(1))
        });
        info
    }
}

/// What a backend knows of one server, over all its connections.
#[derive(Debug, Default)]
pub(crate) struct Health {
    run_id: Option<String>,
    was_loading: bool,
    young_until: Option<Instant>,
    evicts_by: Option<String>,
    online_replicas: usize,
    syncing_replicas: usize,
    /// The replicas that Sentinel or the cluster could promote, attached or not.
    promotable: usize,
    connected_before: bool,
}

impl Health {
    /// Takes in a reading. Says whether the server may have lost data since the last.
    pub(crate) fn learn(
        &mut self,
        info: &Info<'_>,
        new_connection: bool,
        safety: &Safety,
        now: Instant,
    ) -> bool {
        let replaced = match (info.run_id, &self.run_id) {
            (Some(current), Some(known)) => current != known,
            (Some(_), None) => false,
            (None, _) => new_connection && self.connected_before,
        };
        // A later reading of one run can only make it look younger, since uptime is rounded down.
        let first_reading = self.run_id.is_none();
        self.connected_before = true;
        self.run_id = info.run_id.map(str::to_owned);
        self.evicts_by = info.evicts_by.map(str::to_owned);
        (self.online_replicas, self.syncing_replicas) =
            (info.online_replicas, info.syncing_replicas);

        // Its age proves nothing about a server that was loading, when holders could not check
        // their keys, or about one that took over another's address after a long life as a replica.
        let just_arrived = replaced || info.loading || self.was_loading;
        self.was_loading = info.loading;
        if let Some(age) = info.age.filter(|_| first_reading || just_arrived) {
            let closed = if info.clustered { CLUSTER_START } else { Duration::ZERO };
            let serving = if just_arrived { Duration::ZERO } else { age.saturating_sub(closed) };
            self.became_primary(serving, safety, now + closed.saturating_sub(age));
        }
        replaced
    }

    /// Holds grants back until holders have had time to notice a new server or a new primary.
    pub(crate) fn became_primary(&mut self, ago: Duration, safety: &Safety, now: Instant) {
        if ago < safety.restart_grace {
            self.young_until = self.young_until.max(now.checked_add(safety.restart_grace - ago));
        }
    }

    pub(crate) fn set_promotable(&mut self, replicas: usize) {
        self.promotable = replicas;
    }

    /// Whether the attached replicas differ from those that could be promoted.
    pub(crate) fn replicas_changed(&self) -> bool {
        self.online_replicas + self.syncing_replicas != self.promotable
    }

    /// How many replicas must confirm a write for it to be on a majority of the shard.
    ///
    /// A primary that is cut off sees no replicas, so those that could replace it count too.
    pub(crate) fn confirmations(&self, safety: &Safety) -> usize {
        let replicas =
            self.online_replicas.max(self.promotable.saturating_sub(self.syncing_replicas));
        safety.min_replicas.unwrap_or(replicas.div_ceil(2))
    }

    pub(crate) fn grace_left(&self, now: Instant) -> Duration {
        self.young_until.map_or(Duration::ZERO, |until| until.saturating_duration_since(now))
    }

    pub(crate) fn eviction(&self, server: &str, safety: &Safety) -> Option<BackendError> {
        let policy = self.evicts_by.as_ref().filter(|_| !safety.allow_eviction)?;
        Some(BackendError::refused(format!(
            "Redis at {server} may evict a live lock (maxmemory-policy is {policy}): set the policy to \
             noeviction, or accept the risk with `allow_eviction(true)` or `?allow_eviction=true`"
        )))
    }

    /// Why this server must not grant anything now, if it must not.
    pub(crate) fn objection(
        &self,
        server: &str,
        safety: &Safety,
        now: Instant,
    ) -> Option<BackendError> {
        self.eviction(server, safety).or_else(|| {
            let young = !self.grace_left(now).is_zero();
            young.then(|| {
                BackendError::unavailable(format!(
                    "Redis at {server} has only just become the primary"
                ))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn learn(health: &mut Health, text: &str, now: Instant) -> bool {
        health.learn(&Info::parse(text), true, &Safety::default(), now)
    }

    #[test]
    fn a_majority_of_the_shard_must_confirm() {
        for (replicas, needed) in [(0, 0), (1, 1), (2, 1), (3, 2), (4, 2), (5, 3)] {
            let mut health = Health::default();
            learn(
                &mut health,
                &"slave0:ip=::1,state=online,lag=0\r\n".repeat(replicas),
                Instant::now(),
            );
            assert_eq!(health.confirmations(&Safety::default()), needed);
        }
    }

    #[test]
    fn a_detached_replica_counts_while_it_could_be_promoted_but_a_syncing_one_does_not() {
        let mut health = Health::default();
        health.set_promotable(1);
        assert_eq!(health.confirmations(&Safety::default()), 1);
        learn(&mut health, "slave0:ip=::1,state=wait_bgsave\r\n", Instant::now());
        assert_eq!(health.confirmations(&Safety::default()), 0);
    }

    #[test]
    fn the_grace_after_a_slow_restart_counts_from_the_end_of_loading() {
        let (mut health, start) = (Health::default(), Instant::now());
        assert!(!learn(&mut health, "run_id:a\r\nuptime_in_seconds:99\r\n", start));
        assert_eq!(health.grace_left(start), Duration::ZERO);
        assert!(learn(&mut health, "run_id:b\r\nuptime_in_seconds:9\r\nloading:1\r\n", start));
        let loaded = start + Duration::from_secs(30);
        assert!(!learn(&mut health, "run_id:b\r\nuptime_in_seconds:39\r\nloading:0\r\n", loaded));
        assert_eq!(health.grace_left(loaded), Duration::from_secs(2));
    }

    #[test]
    fn the_grace_of_a_cluster_node_counts_from_when_it_serves() {
        for (uptime, left) in [(1, 4), (3, 2), (4, 1), (5, 0)] {
            let (mut health, now) = (Health::default(), Instant::now());
            learn(
                &mut health,
                &format!("cluster_enabled:1\r\nuptime_in_seconds:{uptime}\r\n"),
                now,
            );
            assert_eq!(health.grace_left(now), Duration::from_secs(left));
        }
    }

    #[test]
    fn an_old_server_at_a_known_address_gets_the_grace_too() {
        let (mut health, now) = (Health::default(), Instant::now());
        learn(&mut health, "run_id:a\r\nuptime_in_seconds:9999\r\n", now);
        assert!(learn(&mut health, "run_id:b\r\nuptime_in_seconds:9999\r\n", now));
        assert_eq!(health.grace_left(now), Duration::from_secs(2));
    }

    #[test]
    fn a_later_reading_does_not_extend_the_grace() {
        let (mut health, start) = (Health::default(), Instant::now());
        learn(&mut health, "run_id:a\r\nuptime_in_seconds:0\r\n", start);
        let over = start + Duration::from_secs(2);
        learn(&mut health, "run_id:a\r\nuptime_in_seconds:2\r\n", over);
        assert_eq!(health.grace_left(over), Duration::ZERO);
    }

    #[test]
    fn an_uptime_of_one_may_be_a_moment() {
        let info = Info::parse("server_time_usec:1700000000250000\r\nuptime_in_seconds:1\r\n");
        assert_eq!(info.age, Some(Duration::from_millis(250)));
    }
}
