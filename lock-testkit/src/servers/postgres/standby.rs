//! Streaming replication and promotion.

use std::io;
use std::net::SocketAddr;

use tokio_postgres::SimpleQueryMessage;

use super::server::PostgresServer;
use crate::servers::wait;

/// A commit that is flushed takes every earlier one with it, whatever its own settings were.
const FLUSH: &str = "BEGIN; SET LOCAL synchronous_commit = local; \
    SELECT pg_logical_emit_message(true, 'lock-testkit', ''); COMMIT; \
    SELECT pg_current_wal_flush_lsn()";

impl PostgresServer {
    /// Starts an asynchronous hot standby of this server, from local binaries. It has the same
    /// password, settings and clocks.
    ///
    /// It replicates through `upstream`: this server's [`address`](Self::address), or that of a
    /// [`Proxy`](crate::Proxy) in front of it.
    ///
    /// # Errors
    ///
    /// If there are no local binaries, or the copy fails; the error then holds its log.
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started server is removed.
    pub async fn start_standby(&self, upstream: SocketAddr) -> io::Result<Self> {
        let mut standby = self.options.start_standby(upstream, &self.database.password).await?;
        // Both come to hold the same databases, so they must not choose the same name twice.
        standby.databases_created = self.databases_created.clone();
        Ok(standby)
    }

    /// Waits until this standby has replayed all that `primary` has committed so far.
    ///
    /// # Errors
    ///
    /// If the primary is down, or after a minute.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn catch_up_with(&self, primary: &Self) -> io::Result<()> {
        let position = primary.last_value(FLUSH).await?;
        let replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
        wait::until("the standby to catch up", || async {
            let obstacle = format!("it has not replayed {position}");
            wait::require(self.last_value(&replayed).await? == "t", obstacle)
        })
        .await
    }

    /// Makes this standby a primary, and waits until it takes writes. The old primary is not told.
    ///
    /// # Errors
    ///
    /// If the server is down or is no standby, or after a minute.
    ///
    /// # Cancel safety
    ///
    /// The promotion may still happen.
    pub async fn promote(&self) -> io::Result<()> {
        // A statement that waited could be cancelled by the replay that it waits for.
        self.last_value("SELECT pg_promote(false)").await?;
        wait::until("the standby to be promoted", || async {
            let recovering = self.last_value("SELECT pg_is_in_recovery()").await?;
            wait::require(recovering == "f", "it is still in recovery")
        })
        .await
    }

    async fn last_value(&self, statements: &str) -> io::Result<String> {
        let client = self.database.connection().await?;
        let messages = client.simple_query(statements).await.map_err(|error| {
            io::Error::other(error.as_db_error().map_or(error.to_string(), ToString::to_string))
        })?;
        let value = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        Ok(value.unwrap_or_default().to_owned())
    }
}
