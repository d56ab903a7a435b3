//! The deployments that a run can start.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Shape {
    /// One Redis server.
    Standalone,
    /// A Redis primary and a replica behind one name.
    Pair,
    /// A primary, two replicas and three sentinels.
    Sentinel,
    /// Three shards with one replica each.
    Cluster,
    /// Three shards with two replicas each.
    LargeCluster,
    /// One PostgreSQL server.
    Postgres,
    /// A PostgreSQL primary and an asynchronous standby behind one name.
    PostgresPair,
    /// One PostgreSQL server behind PgBouncer in transaction mode.
    Pgbouncer,
    /// One MySQL or MariaDB server.
    Mysql,
    /// A MySQL or MariaDB primary and an asynchronous replica behind one name.
    MysqlPair,
    /// One SQLite file.
    Sqlite,
    /// Three etcd members.
    Etcd,
}

impl Shape {
    pub(crate) fn is_redis(self) -> bool {
        matches!(self, Self::Standalone | Self::Pair) || self.is_group()
    }

    pub(crate) fn is_sql_server(self) -> bool {
        !self.is_redis() && !matches!(self, Self::Sqlite | Self::Etcd)
    }

    pub(crate) fn is_pair(self) -> bool {
        matches!(self, Self::Pair | Self::PostgresPair | Self::MysqlPair)
    }

    pub(crate) fn is_cluster(self) -> bool {
        matches!(self, Self::Cluster | Self::LargeCluster)
    }

    /// Whether it fails over by itself, and tells clients where the primary is.
    pub(crate) fn is_group(self) -> bool {
        self == Self::Sentinel || self.is_cluster()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
