//! Asynchronous replication and promotion.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;

use mysql_async::prelude::Queryable;

use super::database::USER;
use super::server::MySqlServer;
use crate::servers::wait;

impl MySqlServer {
    /// Starts a read-only replica of a server that has had a
    /// [binary log](crate::MySqlServerBuilder::binary_log) from its start. It has the same password,
    /// settings and clocks.
    ///
    /// It replicates through `upstream`: this server's [`address`](Self::address), or that of a
    /// [`Proxy`](crate::Proxy) in front of it.
    ///
    /// # Errors
    ///
    /// If it does not start.
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started server is removed.
    pub async fn start_replica(&self, upstream: SocketAddr) -> io::Result<Self> {
        let (host, port, password) = (upstream.ip(), upstream.port(), &self.database.password);
        let replica = self.options.start_with(password).await?;
        let source = format!(
            "MASTER_HOST = '{host}', MASTER_PORT = {port}, MASTER_USER = '{USER}',
            MASTER_PASSWORD = '{password}', MASTER_CONNECT_RETRY = 1"
        );
        // Each server takes the other's comment for a plain one.
        let follow = format!(
            "SET GLOBAL read_only = ON; CHANGE /*M! MASTER TO {source} */
            /*!80023 REPLICATION SOURCE TO {}, GET_SOURCE_PUBLIC_KEY = 1, SOURCE_RETRY_COUNT = 1000 */;
            START REPLICA",
            source.replace("MASTER_", "SOURCE_")
        );
        replica.database.execute(&follow).await?;
        replica.is_replica.store(true, Ordering::Relaxed);
        Ok(replica)
    }

    /// Waits until this replica has applied all that `primary` has committed so far.
    ///
    /// # Errors
    ///
    /// If the primary is down, or after a minute.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn catch_up_with(&self, primary: &Self) -> io::Result<()> {
        let mark = fastrand::u32(..);
        let write = format!(
            "CREATE TABLE IF NOT EXISTS testkit_marks (n BIGINT PRIMARY KEY);
            INSERT INTO testkit_marks VALUES ({mark})"
        );
        primary.database.execute(&write).await?;
        wait::until("the replica to catch up", || async {
            let mut connection = self.database.connection().await?;
            let read =
                connection.query_first(format!("SELECT n FROM testkit_marks WHERE n = {mark}"));
            let found: Option<u32> = read.await.map_err(io::Error::other)?;
            wait::require(found.is_some(), "it lacks the last write")
        })
        .await
    }

    /// Makes this replica a primary, without what it has yet to apply. The old primary is not told.
    ///
    /// # Errors
    ///
    /// If the server is down.
    ///
    /// # Cancel safety
    ///
    /// The promotion may still happen.
    pub async fn promote(&self) -> io::Result<()> {
        self.is_replica.store(false, Ordering::Relaxed);
        self.database.execute("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF").await
    }
}
