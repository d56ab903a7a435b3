//! What is still in the store when the workers have gone.

use std::time::Duration;

use anyhow::Result;
use redis::aio::MultiplexedConnection;

use super::servers::{Deployment, Servers};
use crate::clock::Time;
use crate::connect::connect;
use crate::history::Leftover;
use crate::keys::TAGS;

/// Token counters and the markers that identify a server are meant to stay.
const PERMANENT: [&[u8]; 2] = [b"lock:\xfffence{", b"lock:\xffserver{"];

/// Every holder and waiter, and every Redis key that should expire and never will.
pub(crate) async fn leftovers(deployment: &Deployment) -> Result<Vec<Leftover>> {
    let locks = connect(&deployment.url(0)).await?;
    let (mut leftovers, asked) = (Vec::new(), Time::now());
    let since = |age: Duration| Time(asked.0.saturating_sub(age.as_nanos() as u64));
    for lock in locks.list("").await? {
        let holders = lock.holders.iter().map(|holder| (format!("{holder:?}"), holder.age));
        let waiters = lock.waiters.iter().map(|it| (format!("{it:?}"), Some(it.age)));
        leftovers.extend(holders.chain(waiters).map(|(who, age)| Leftover {
            what: format!("{}: {who}", lock.key),
            since: age.map(since),
        }));
    }
    for mut connection in redis_primaries(deployment).await? {
        let mut names: Vec<Vec<u8>> =
            redis::cmd("KEYS").arg("*").query_async(&mut connection).await?;
        names.retain(|name| !PERMANENT.iter().any(|start| name.starts_with(start)));
        for name in names {
            if redis::cmd("PTTL").arg(&name).query_async::<i64>(&mut connection).await? == -1 {
                leftovers.push(Leftover { what: name.escape_ascii().to_string(), since: None });
            }
        }
    }
    Ok(leftovers)
}

async fn redis_primaries(deployment: &Deployment) -> Result<Vec<MultiplexedConnection>> {
    let mut connections = Vec::new();
    match &deployment.servers {
        Servers::Postgres(_) | Servers::PostgresPair(_) => {}
        Servers::Cluster(cluster) => {
            for primary in cluster.primaries().await? {
                connections.push(primary.connection().await?);
            }
        }
        _ => connections.push(deployment.connection(TAGS[0]).await?),
    }
    Ok(connections)
}
