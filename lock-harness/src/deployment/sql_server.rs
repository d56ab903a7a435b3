//! A PostgreSQL or MySQL server, as far as a run treats them alike.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use lock_testkit::{MySqlServer, PostgresServer};
use mysql_async::prelude::Queryable;

pub(crate) enum SqlServer {
    Postgres(Box<PostgresServer>),
    MySql(Box<MySqlServer>),
}

/// Evaluates the same expression on either kind.
macro_rules! either {
    ($which:expr, $server:ident => $value:expr) => {
        match $which {
            SqlServer::Postgres($server) => $value,
            SqlServer::MySql($server) => $value,
        }
    };
}

impl SqlServer {
    pub(super) fn address(&self) -> SocketAddr {
        either!(self, server => server.address())
    }

    pub(super) fn url_via(&self, address: SocketAddr) -> String {
        either!(self, server => server.database().url_via(address))
    }

    pub(crate) async fn restart(&self) -> Result<()> {
        either!(self, server => Ok(server.restart().await?))
    }

    pub(super) async fn promote(&self) -> Result<()> {
        either!(self, server => Ok(server.promote().await?))
    }

    pub(crate) fn kill(&self) -> Result<()> {
        match self {
            Self::Postgres(server) => server.kill()?,
            Self::MySql(server) => server.kill(),
        }
        Ok(())
    }

    pub(super) async fn start_standby(&self, upstream: SocketAddr) -> Result<Self> {
        Ok(match self {
            Self::Postgres(server) => Self::Postgres(server.start_standby(upstream).await?.into()),
            Self::MySql(server) => Self::MySql(server.start_replica(upstream).await?.into()),
        })
    }

    pub(super) async fn catch_up_with(&self, primary: &Self) -> Result<()> {
        match (self, primary) {
            (Self::Postgres(standby), Self::Postgres(it)) => Ok(standby.catch_up_with(it).await?),
            (Self::MySql(standby), Self::MySql(it)) => Ok(standby.catch_up_with(it).await?),
            _ => bail!("a pair's servers are of one kind"),
        }
    }

    pub(super) async fn version(&self) -> Result<String> {
        Ok(match self {
            Self::Postgres(server) => {
                let client = server.database().connection().await?;
                let version: String = client.query_one("SHOW server_version", &[]).await?.get(0);
                format!("PostgreSQL {version}")
            }
            Self::MySql(server) => {
                let mut connection = server.database().connection().await?;
                connection
                    .query_first("SELECT CONCAT('MySQL ', VERSION())")
                    .await?
                    .context("no row")?
            }
        })
    }
}
