//! Inspection, listing, forced release, and what can be said of the cluster.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use lock_core::backend::monitor::judge_restart_grace;
use lock_core::backend::{Guarantee, Priority, Revocation, announce};
use lock_core::{BackendError, Caller, HolderInfo, HolderState, LockInfo, StoreInfo, WaiterInfo};

use super::client::{Client, MOST_STEPS, unsettled};
use crate::cluster::failure::FULL;
use crate::cluster::session::USUAL_PATIENCE;
use crate::format::entry::Entry;
use crate::format::layout::Lock;
use crate::format::queue::Queue;
use crate::format::record::{Stage, wall_clock};
use crate::rpc::{LeaseTimeToLive, Range, Status};
use crate::store::request::{Action, Outcome};

/// etcd counts the whole rest of a range for each page, so pages are large.
const PAGE: i64 = 20_000;

const LEASES_AT_ONCE: usize = 32;

/// A waiter whose turn has come is no holder until a write has granted it.
fn holders(queue: &Queue) -> impl Iterator<Item = &Entry> {
    queue.admitted().filter(|entry| entry.stage() != Some(Stage::Waiting))
}

impl Client {
    pub(crate) async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        let queue = self.queue(&self.common.layout.lock(key)).await?;
        let leases: BTreeSet<i64> =
            holders(&queue).map(|it| it.lease).filter(|&id| id != 0).collect();
        let times_left = stream::iter(leases).map(|id| async move {
            let seconds = self.session.call(LeaseTimeToLive { id }, USUAL_PATIENCE).await?.seconds;
            Ok::<_, BackendError>((id, Duration::from_secs(seconds.max(0) as u64)))
        });
        let times_left: HashMap<_, _> = times_left.buffered(LEASES_AT_ONCE).try_collect().await?;

        let age = |entry: &Entry| Some(wall_clock().saturating_sub(entry.record.as_ref()?.since));
        let caller = |entry: &Entry| Some(entry.record.as_ref()?.caller.clone());
        let holding = holders(&queue).map(|entry| HolderInfo {
            caller: caller(entry),
            mode: entry.mode(),
            state: match entry.stage() {
                Some(Stage::Revoked) => HolderState::Revoked,
                Some(Stage::Lingering) => HolderState::Lingering,
                _ => HolderState::Active,
            },
            fence: entry.token(),
            age: age(entry),
            time_left: times_left.get(&entry.lease).copied(),
        });
        let names: BTreeSet<_> = holders(&queue).map(|entry| &entry.name).collect();
        let waiting =
            queue.entries().filter(|it| !names.contains(&it.name)).map(|entry| WaiterInfo {
                caller: caller(entry).unwrap_or_else(foreign_caller),
                mode: entry.mode(),
                age: age(entry).unwrap_or_default(),
            });
        Ok(LockInfo::new(key, holding.collect(), waiting.collect()))
    }

    pub(crate) async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        let (layout, mut keys) = (&self.common.layout, Vec::new());
        let mut page = Range { limit: PAGE, keys_only: true, ..layout.range_of_keys(prefix) };
        loop {
            let response = self.session.call(page.clone(), USUAL_PATIENCE * 4).await?;
            keys.extend(response.kvs.iter().filter_map(|kv| layout.key_of(&kv.key)));
            match response.kvs.last().filter(|_| response.more) {
                Some(last) => page.key = [&last.key[..], &[0]].concat().into(),
                None => return Ok(keys),
            }
        }
    }

    pub(crate) async fn revoke(
        &self,
        key: &str,
        fence: Option<u64>,
        how: Revocation,
    ) -> Result<usize, BackendError> {
        let lock = self.common.layout.lock(key);
        let queue = self.queue(&lock).await?;
        let meant = holders(&queue).filter(|entry| fence.is_none() || entry.token() == fence);
        // A foreign holder cannot be told.
        let meant = meant.filter(|entry| entry.record.is_some() || how == Revocation::Immediate);
        let found = try_join_all(meant.map(|entry| self.revoke_entry(&lock, entry, how))).await?;
        let count = found.into_iter().filter(|&found| found).count();
        if count > 0 {
            self.common.notices.doubt_key(key);
            announce(
                self.session
                    .call(self.common.marker.announcement(key), USUAL_PATIENCE)
                    .map_ok(drop),
            )
            .await;
        }
        Ok(count)
    }

    /// Says whether it was still there.
    async fn revoke_entry(
        &self,
        lock: &Lock,
        entry: &Entry,
        how: Revocation,
    ) -> Result<bool, BackendError> {
        let mut old = Arc::new(entry.clone());
        for _ in 0..MOST_STEPS {
            let stays = how == Revocation::Graceful && old.stage() != Some(Stage::Lingering);
            let new = stays.then(|| old.changed(old.lease, |it| it.stage = Stage::Revoked));
            match self.exchange.write(lock, Action::replace(&old, new), USUAL_PATIENCE).await? {
                Outcome::Done(_) => return Ok(true),
                Outcome::Missed(Some(found)) if found.token() == old.token() => old = found,
                Outcome::Missed(_) => return Ok(false),
            }
        }
        Err(unsettled())
    }

    pub(crate) async fn describe(&self) -> Result<StoreInfo, BackendError> {
        self.session.check_members().await?;
        let member = self.session.link().await?.member.clone();
        let status = self.session.call(Status {}, USUAL_PATIENCE).await;
        let name = match status {
            Ok(status) if status.errors.iter().any(|alarm| alarm.contains("NOSPACE")) => {
                return Err(BackendError::refused(FULL));
            }
            Ok(it) => {
                format!("etcd {} at {member}, with {} MiB of data", it.version, it.db_size >> 20)
            }
            // Later versions tell only their administrators.
            Err(error) if !error.is_transient() => format!("etcd at {member}"),
            Err(error) => return Err(error),
        };
        let by_majority = "a majority of the members has each write on disk";
        let through_restart = judge_restart_grace(self.common.marker.grace());
        let findings = [
            Guarantee::ExcludesOtherProcesses.holds("they share the cluster"),
            through_restart,
            Guarantee::ExcludesThroughFailover.holds(by_majority),
            Guarantee::NeverEvicts.holds("a full database refuses writes"),
            Guarantee::SurvivesRestart.holds(by_majority),
            Guarantee::SurvivesFailover.holds(by_majority),
            Guarantee::WakesWaiters.holds("they watch their queues"),
        ];
        Ok(StoreInfo::new(name, findings))
    }

    async fn queue(&self, lock: &Lock) -> Result<Arc<Queue>, BackendError> {
        self.exchange.list(Priority::Waiter, lock, USUAL_PATIENCE).await
    }
}

fn foreign_caller() -> Caller {
    Caller { host: "".into(), process: 0, function: "another etcd client".into(), label: None }
}
