//! Starting a deployment, and finding its parts.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use lock_testkit::{
    EtcdCluster, MySqlServer, PgBouncer, PostgresServer, Proxy, RedisCluster, RedisNode,
    RedisReplicaPair, RedisSentinel, RedisServer,
};
use redis::aio::MultiplexedConnection;
use tempfile::TempDir;

use super::distances;
use super::link::Link;
use super::sql_pair::SqlPair;
use super::sql_server::SqlServer;
use super::store_clock::{StoreClock, on_clock};
use crate::keys::TAGS;
use crate::shape::Shape;

pub(crate) const FILE: &str = "locks.db";

pub(crate) enum Servers {
    Standalone(Box<RedisServer>),
    Pair(RedisReplicaPair),
    Sentinel(RedisSentinel),
    Cluster(RedisCluster),
    Sql(Rc<SqlServer>),
    SqlPair(SqlPair),
    Pgbouncer(Box<PgBouncer>, Rc<SqlServer>),
    /// The directory of the [`FILE`].
    Sqlite(TempDir),
    Etcd(Box<EtcdCluster>),
}

pub(crate) struct Deployment {
    pub(crate) shape: Shape,
    pub(crate) servers: Servers,
    pub(crate) clock: StoreClock,
    /// For each seat, its own link to each address of its URL: the server's name, sentinels or members.
    /// A group's data nodes announce their addresses, so all clients share one link to each.
    links: Vec<Vec<Proxy>>,
    /// The round trip over each seat's own links.
    seat_distances: Vec<Duration>,
    /// What each data node of a group adds to a call that its replicas confirm.
    node_distances: Vec<Duration>,
}

impl Servers {
    async fn start(shape: Shape, clock: &StoreClock) -> Result<Self> {
        let cluster = |replicas| on_clock!(RedisCluster::builder().replicas(replicas), clock);
        let postgres = on_clock!(PostgresServer::builder(), clock);
        let mysql = on_clock!(MySqlServer::builder(), clock);
        Ok(match shape {
            Shape::Standalone => {
                Self::Standalone(on_clock!(RedisServer::builder(), clock).start().await?.into())
            }
            Shape::Pair => Self::Pair(on_clock!(RedisReplicaPair::builder(), clock).start().await?),
            Shape::Sentinel => {
                Self::Sentinel(on_clock!(RedisSentinel::builder(), clock).start().await?)
            }
            Shape::Cluster => Self::Cluster(cluster(1).start().await?),
            Shape::LargeCluster => Self::Cluster(cluster(2).start().await?),
            Shape::Postgres => {
                Self::Sql(SqlServer::Postgres(postgres.start().await?.into()).into())
            }
            Shape::PostgresPair => {
                // So that a standby that was down finds what it missed.
                let primary = postgres.setting("wal_keep_size", "128MB").start().await?;
                Self::SqlPair(SqlPair::start(SqlServer::Postgres(primary.into())).await?)
            }
            Shape::Mysql => Self::Sql(SqlServer::MySql(mysql.start().await?.into()).into()),
            Shape::MysqlPair => {
                let primary = mysql.binary_log().start().await?;
                Self::SqlPair(SqlPair::start(SqlServer::MySql(primary.into())).await?)
            }
            Shape::Sqlite => Self::Sqlite(TempDir::new()?),
            Shape::Etcd => Self::Etcd(EtcdCluster::builder().members(3).start().await?.into()),
            Shape::Pgbouncer => {
                let server = postgres.start().await?;
                let pooler = PgBouncer::start(&server).await?;
                Self::Pgbouncer(pooler.into(), SqlServer::Postgres(server.into()).into())
            }
        })
    }

    /// The data nodes of a Sentinel group or a cluster.
    pub(super) fn group_nodes(&self) -> &[RedisNode] {
        match self {
            Self::Sentinel(group) => group.nodes(),
            Self::Cluster(cluster) => cluster.nodes(),
            _ => &[],
        }
    }

    /// Where a seat's own links should lead at present.
    pub(crate) fn entrances(&self) -> Vec<SocketAddr> {
        match self {
            Self::Standalone(server) => vec![server.address()],
            Self::Pair(pair) => vec![pair.primary().address()],
            Self::Sentinel(group) => group.sentinels().iter().map(RedisNode::address).collect(),
            Self::Cluster(_) | Self::Sqlite(_) => Vec::new(),
            Self::Sql(server) => vec![server.address()],
            Self::SqlPair(pair) => vec![pair.primary().address()],
            Self::Pgbouncer(pooler, _) => vec![pooler.address()],
            Self::Etcd(cluster) => cluster.members().iter().map(|it| it.address()).collect(),
        }
    }
}

impl Deployment {
    pub(crate) async fn start(
        shape: Shape,
        seats: u64,
        farthest: Duration,
        seed: u64,
    ) -> Result<Self> {
        let clock = StoreClock::new()?;
        let servers = Servers::start(shape, &clock).await?;
        let links = |_| servers.entrances().into_iter().map(Proxy::start).collect();
        let links = (0..seats).map(links).collect::<io::Result<_>>()?;
        let farthest = if shape == Shape::Sqlite { Duration::ZERO } else { farthest };
        let mut random = Rng::with_seed(seed);
        let seat_distances = distances::draw(seats as usize, farthest, &mut random);
        let node_distances = distances::draw(servers.group_nodes().len(), farthest, &mut random);
        let deployment = Self { shape, servers, clock, links, seat_distances, node_distances };
        deployment.all_links().for_each(Link::heal);
        Ok(deployment)
    }

    pub(crate) fn seats(&self) -> u64 {
        self.links.len() as u64
    }

    pub(crate) fn links(&self, seat: u64) -> Vec<Link<'_>> {
        let standing = self.seat_distances[seat as usize] / 2;
        self.links[seat as usize].iter().map(|proxy| Link { proxy, standing }).collect()
    }

    /// The link that all share to a group's data node. A confirmed call crosses it four times,
    /// since replication does too.
    pub(crate) fn shared_link<'a>(&self, node: &'a RedisNode) -> Option<Link<'a>> {
        let index = self.servers.group_nodes().iter().position(|other| other == node)?;
        Some(Link { proxy: node.proxy()?, standing: self.node_distances[index] / 4 })
    }

    pub(super) fn all_links(&self) -> impl Iterator<Item = Link<'_>> {
        let shared = self.servers.group_nodes().iter().filter_map(|node| self.shared_link(node));
        (0..self.seats()).flat_map(|seat| self.links(seat)).chain(shared)
    }

    /// The longest that a seat's call takes with no fault. In a group any node may become primary.
    pub(crate) fn round_trip(&self, seat: u64) -> Duration {
        self.node_distances.iter().copied().fold(self.seat_distances[seat as usize], Duration::max)
    }

    /// Without the test kit's options, which switch off the restart grace.
    pub(crate) fn url(&self, seat: u64) -> String {
        let addresses: Vec<_> = self.links[seat as usize].iter().map(Proxy::address).collect();
        let mut url = match &self.servers {
            Servers::Standalone(_) | Servers::Pair(_) => format!("redis://{}", addresses[0]),
            Servers::Sentinel(group) => {
                let hosts: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
                format!("redis+sentinel://{}/{}", hosts.join(","), group.name())
            }
            Servers::Cluster(cluster) => cluster.url(),
            Servers::Sql(server) | Servers::Pgbouncer(_, server) => server.url_via(addresses[0]),
            Servers::SqlPair(pair) => pair.primary().url_via(addresses[0]),
            Servers::Etcd(cluster) => cluster.url_via(addresses),
            Servers::Sqlite(directory) => {
                format!("sqlite://{}", directory.path().join(FILE).display())
            }
        };
        url.truncate(url.find('?').unwrap_or(url.len()));
        url
    }

    pub(crate) async fn version(&self) -> Result<String> {
        if let Ok(server) = self.sql_server() {
            return server.version().await;
        }
        if !self.shape.is_redis() {
            return Ok(lock_connect::connect_lazy(self.url(0))?.describe().await?.name);
        }
        let info: redis::InfoDict =
            redis::cmd("INFO").query_async(&mut self.connection(TAGS[0]).await?).await?;
        let named = |name, field| Some(format!("{name} {}", info.get::<String>(field)?));
        let version = named("Valkey", "valkey_version").or_else(|| named("Redis", "redis_version"));
        version.context("INFO has no version")
    }

    /// The SQL server that takes writes.
    pub(crate) fn sql_server(&self) -> Result<Rc<SqlServer>> {
        match &self.servers {
            Servers::Sql(server) | Servers::Pgbouncer(_, server) => Ok(Rc::clone(server)),
            Servers::SqlPair(pair) => Ok(pair.primary()),
            _ => bail!("{} has no SQL server", self.shape),
        }
    }

    /// The Redis primary that holds `tag`, where there are replicas.
    pub(crate) async fn primary(&self, tag: &str) -> Result<Option<&RedisNode>> {
        Ok(match &self.servers {
            Servers::Pair(pair) => Some(pair.primary()),
            Servers::Sentinel(group) => Some(group.primary().await?),
            Servers::Cluster(cluster) => Some(cluster.primary_of(tag).await?),
            _ => None,
        })
    }

    /// The replicas of that primary.
    pub(crate) async fn replicas(&self, tag: &str) -> Result<Vec<&RedisNode>> {
        Ok(match &self.servers {
            Servers::Pair(pair) => vec![pair.replica()],
            Servers::Sentinel(group) => group.replicas().await?,
            Servers::Cluster(cluster) => cluster.replicas_of(tag).await?,
            _ => Vec::new(),
        })
    }

    /// A plain connection to the Redis that holds `tag`.
    pub(crate) async fn connection(&self, tag: &str) -> Result<MultiplexedConnection> {
        if let Servers::Standalone(server) = &self.servers {
            return Ok(server.connection().await?);
        }
        Ok(self.primary(tag).await?.context("there is no Redis server")?.connection().await?)
    }

    /// Waits for any failover, and until the replicas that are up follow their primary.
    pub(crate) async fn settle(&self) -> Result<()> {
        match &self.servers {
            Servers::Standalone(_) | Servers::Sqlite(_) => {}
            Servers::Sql(_) | Servers::Pgbouncer(..) => {}
            Servers::Etcd(cluster) => drop(cluster.leader().await?),
            Servers::Pair(pair) => pair.settle().await?,
            Servers::Sentinel(group) => group.settle().await?,
            Servers::Cluster(cluster) => cluster.settle().await?,
            Servers::SqlPair(pair) => pair.standby().catch_up_with(&pair.primary()).await?,
        }
        Ok(())
    }
}
