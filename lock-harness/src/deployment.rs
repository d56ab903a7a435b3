//! The servers of a run, and the links by which workers reach them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use lock_core::LockManager;
use lock_postgres::PostgresBackend;
use lock_redis::RedisBackend;
use lock_testkit::{PostgresServer, Proxy, RedisCluster, RedisNode, RedisSentinel, RedisServer};
use redis::aio::MultiplexedConnection;

use crate::clock::Time;
use crate::history::Leftover;
use crate::keys::TAGS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Shape {
    Standalone,
    Sentinel,
    Cluster,
    Postgres,
}

/// A lone server has a link for each seat. A group's nodes announce their own addresses, so there
/// all clients share one link to each node.
pub(crate) enum Deployment {
    Standalone(RedisServer, Vec<Proxy>),
    Sentinel(RedisSentinel),
    Cluster(RedisCluster),
    Postgres(PostgresServer, Vec<Proxy>),
}

pub(crate) async fn connect(url: &str) -> Result<LockManager> {
    if url.starts_with("postgres") {
        return Ok(LockManager::new(PostgresBackend::connect(url).await?));
    }
    Ok(LockManager::new(RedisBackend::connect(url).await?))
}

impl Deployment {
    pub(crate) async fn start(shape: Shape, seats: u64) -> Result<Self> {
        let links = |to| (0..seats).map(|_| Proxy::start(to)).collect::<Result<Vec<_>, _>>();
        Ok(match shape {
            Shape::Standalone => {
                let server = RedisServer::start().await?;
                let links = links(server.address())?;
                Self::Standalone(server, links)
            }
            Shape::Sentinel => Self::Sentinel(RedisSentinel::start().await?),
            Shape::Cluster => Self::Cluster(RedisCluster::builder().replicas(1).start().await?),
            Shape::Postgres => {
                let server = PostgresServer::start().await?;
                let links = links(server.address())?;
                Self::Postgres(server, links)
            }
        })
    }

    /// Without the test kit's options, which switch off the restart grace.
    pub(crate) fn url(&self, seat: u64) -> String {
        let seat = seat as usize;
        let mut url = match self {
            Self::Standalone(server, links) => server.url_via(links[seat].address()),
            Self::Sentinel(group) => group.url(),
            Self::Cluster(cluster) => cluster.url(),
            Self::Postgres(server, links) => server.database().url_via(links[seat].address()),
        };
        url.truncate(url.find('?').unwrap_or(url.len()));
        url
    }

    pub(crate) async fn version(&self) -> Result<String> {
        if let Self::Postgres(server, _) = self {
            let client = server.database().connection().await?;
            let version: String = client.query_one("SHOW server_version", &[]).await?.get(0);
            return Ok(format!("PostgreSQL {version}"));
        }
        let info: redis::InfoDict =
            redis::cmd("INFO").query_async(&mut self.connection(TAGS[0]).await?).await?;
        let named = |name, field| Some(format!("{name} {}", info.get::<String>(field)?));
        let version = named("Valkey", "valkey_version").or_else(|| named("Redis", "redis_version"));
        version.context("INFO has no version")
    }

    pub(crate) async fn primary(&self, tag: &str) -> Result<&RedisNode> {
        match self {
            Self::Sentinel(group) => Ok(group.primary().await?),
            Self::Cluster(cluster) => Ok(cluster.primary_of(tag).await?),
            _ => bail!("a lone server has no primary"),
        }
    }

    /// A plain connection to the Redis that holds `tag`.
    pub(crate) async fn connection(&self, tag: &str) -> Result<MultiplexedConnection> {
        match self {
            Self::Standalone(server, _) => Ok(server.connection().await?),
            _ => Ok(self.primary(tag).await?.connection().await?),
        }
    }

    pub(crate) async fn settle(&self) -> Result<()> {
        match self {
            Self::Sentinel(group) => Ok(group.settle().await?),
            Self::Cluster(cluster) => Ok(cluster.settle().await?),
            _ => Ok(()),
        }
    }

    /// Every holder and waiter, and every Redis key but a token counter that will never expire.
    pub(crate) async fn leftovers(&self) -> Result<Vec<Leftover>> {
        let locks = connect(&self.url(0)).await?;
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
        let mut connections = Vec::new();
        match self {
            Self::Postgres(..) => {}
            Self::Cluster(cluster) => {
                for primary in cluster.primaries().await? {
                    connections.push(primary.connection().await?);
                }
            }
            _ => connections.push(self.connection(TAGS[0]).await?),
        }
        for mut connection in connections {
            let names: Vec<Vec<u8>> =
                redis::cmd("KEYS").arg("*").query_async(&mut connection).await?;
            for name in names.iter().filter(|name| !name.starts_with(b"lock:\xfffence{")) {
                if redis::cmd("PTTL").arg(name).query_async::<i64>(&mut connection).await? == -1 {
                    leftovers.push(Leftover { what: name.escape_ascii().to_string(), since: None });
                }
            }
        }
        Ok(leftovers)
    }
}
