//! What is still in the store when the workers have gone.

use std::time::Duration;

use anyhow::Result;
use lock_core::{HolderInfo, HolderState};
use redis::aio::MultiplexedConnection;

use super::servers::{Deployment, Servers};
use crate::clock::Time;
use crate::connect::connect;
use crate::history::Leftover;
use crate::keys::{self, TAGS};
use crate::leases::MIN_HOLDS;
use crate::shape::Shape;

/// Token counters and the markers that identify a server are meant to stay.
const PERMANENT: [&[u8]; 2] = [b"lock:\xfffence{", b"lock:\xffserver{"];

/// Every holder and waiter, and every Redis key that should expire and never will.
pub(crate) async fn leftovers(deployment: &Deployment) -> Result<Vec<Leftover>> {
    // An age that came from afar would be out by the time that it took.
    deployment.all_links().for_each(|link| link.proxy.heal());
    let locks = connect(&deployment.url(0)).await?;
    let (mut leftovers, asked) = (Vec::new(), Time::now());
    // etcd rounds leases up, and a new leader starts them afresh.
    let late_by = Duration::from_secs(if deployment.shape == Shape::Etcd { 3 } else { 0 });
    for lock in locks.list("").await? {
        let holders = lock.holders.iter().filter(|holder| {
            !serves_min_hold(&lock.key, holder, late_by) && !is_unused_ticket(&lock.key, holder)
        });
        let holders = holders.map(|it| (format!("{it:?}"), it.caller.as_ref(), it.age));
        let waiters =
            lock.waiters.iter().map(|it| (format!("{it:?}"), Some(&it.caller), Some(it.age)));
        leftovers.extend(holders.chain(waiters).map(|(who, caller, age)| Leftover {
            label: caller.and_then(|caller| caller.label.as_deref()).map(str::to_owned),
            what: format!("{}: {who}", lock.key),
            since: age.map(|age| asked - age),
        }));
    }
    for mut connection in redis_primaries(deployment).await? {
        let mut names: Vec<Vec<u8>> =
            redis::cmd("KEYS").arg("*").query_async(&mut connection).await?;
        names.retain(|name| !PERMANENT.iter().any(|start| name.starts_with(start)));
        for name in names {
            if redis::cmd("PTTL").arg(&name).query_async::<i64>(&mut connection).await? == -1 {
                leftovers.push(Leftover {
                    what: name.escape_ascii().to_string(),
                    label: None,
                    since: None,
                });
            }
        }
    }
    Ok(leftovers)
}

fn serves_min_hold(key: &str, holder: &HolderInfo, late_by: Duration) -> bool {
    let is_job = TAGS.iter().any(|tag| keys::job(tag) == key)
        && holder.time_left.is_some_and(|left| left <= MIN_HOLDS[1] + late_by);
    let is_period = key.split_once('@').is_some_and(|(job, _)| job == keys::PERIODIC);
    holder.state == HolderState::Lingering && (is_job || is_period)
}

/// Its adopters were cancelled. One that had adopted it would show no label.
fn is_unused_ticket(key: &str, holder: &HolderInfo) -> bool {
    key.starts_with(keys::PARCEL) && holder.caller.as_ref().is_some_and(|it| it.label.is_some())
}

async fn redis_primaries(deployment: &Deployment) -> Result<Vec<MultiplexedConnection>> {
    let mut connections = Vec::new();
    match &deployment.servers {
        _ if !deployment.shape.is_redis() => {}
        Servers::Cluster(cluster) => {
            for primary in cluster.primaries().await? {
                connections.push(primary.connection().await?);
            }
        }
        _ => connections.push(deployment.connection(TAGS[0]).await?),
    }
    Ok(connections)
}
