//! The statements by which the shared layer keeps watch on MySQL.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::async_trait;
use lock_core::backend::monitor::Server;
use lock_sql::records::journal::time_of;
use lock_sql::server::{Driver, Failure, NoConnection, Sighting};
use mysql_async::Row;

use super::session::{START, Session, WRITABLE, cell, take};
use super::status::{Status, VARIABLES};
use crate::connection::connector::Connector;
use crate::connection::url::Waivers;
use crate::error::{self, malformed};
use crate::literal::{Hex, list};
use crate::table::{FORMAT, LeaseTable, MARKER, SWEEP};

/// Shows when a statement ran, on which server, and whether that is still fit.
pub(crate) const SIGNS: &str = "CONCAT_WS('/', UTC_TIMESTAMP(6), @@server_id, @@hostname, \
    @@read_only, @@innodb_flush_log_at_trx_commit)";

pub(crate) struct MySql {
    pub(crate) connector: Connector,
    pub(crate) table: LeaseTable,
    /// What the last survey found in the sweep's row.
    pub(crate) floor: AtomicU64,
    waivers: Waivers,
    may_not_ask_about_replication: AtomicBool,
}

/// Reads the [`SIGNS`] in the second column of `row`.
pub(crate) fn sighting(
    session: &Session,
    marker: Option<Vec<u8>>,
    row: &mut Row,
) -> Result<Sighting, Failure> {
    let signs: String = take(row, 1)?;
    let (time, signs) = signs.split_once('/').ok_or_else(malformed)?;
    let time = time_of(time.as_bytes()).map_err(|_| malformed())?;
    Ok(Sighting::new(marker, time, (signs, session.started.load(Ordering::Relaxed))))
}

impl MySql {
    pub(crate) fn new(connector: Connector, table: LeaseTable, waivers: Waivers) -> Self {
        let (floor, may_not_ask_about_replication) = Default::default();
        Self { connector, table, floor, waivers, may_not_ask_about_replication }
    }

    /// Replaces the bytes of a row that is no lock, if they are still `old`. Says whether it did.
    pub(crate) async fn replace(
        &self,
        session: &Session,
        name: &[u8],
        old: Option<&[u8]>,
        new: &str,
    ) -> Result<bool, Failure> {
        let (name, new) = (Hex(name), Hex(new.as_bytes()));
        let old = old.map_or("NULL".to_owned(), |old| Hex(old).to_string());
        let sql = format!(
            "INSERT INTO {} (name, journal) VALUES (IF({WRITABLE}, {name}, NULL), {new})
            ON DUPLICATE KEY UPDATE journal = IF(journal = {old}, {new}, journal)",
            self.table
        );
        Ok(session.query(&sql).await?.changed > 0)
    }

    /// Runs the query `first` in the same request, and gives its rows too.
    pub(super) async fn status(
        &self,
        session: &Session,
        first: &str,
    ) -> Result<(Vec<Row>, Status), Failure> {
        let mut sets = loop {
            let is_barred = self.may_not_ask_about_replication.load(Ordering::Relaxed);
            let replication = match (session.is_mariadb, is_barred) {
                (true, _) => "; SHOW GLOBAL STATUS LIKE 'Slaves_running'",
                (false, false) => "; SHOW REPLICA STATUS",
                (false, true) => "",
            };
            let sql = format!("{first}; {START}; {VARIABLES}{replication}");
            match session.query_with_start(&sql).await {
                // A server that is too old for the statement is then refused by its version.
                Err(Failure::Undone(cause))
                    if !is_barred
                        && matches!(
                            error::code(&cause),
                            Some(error::NEEDS_PRIVILEGE | error::SYNTAX)
                        ) =>
                {
                    self.may_not_ask_about_replication.store(true, Ordering::Relaxed);
                }
                sets => break sets?,
            }
        };
        let is_running = |row: &Row| match session.is_mariadb {
            true => row.get_opt::<u32, _>(1) != Some(Ok(0)),
            false => row.get_opt::<String, _>("Replica_SQL_Running") != Some(Ok("No".into())),
        };
        let replicates = sets.get(5).map(|rows| rows.iter().any(is_running));
        let variables = sets.get_mut(4).ok_or_else(malformed)?.iter_mut();
        let variables = variables
            .map(|row| Ok((take(row, 0)?, take::<Option<_>>(row, 1)?.unwrap_or_default())));
        let status = Status { variables: variables.collect::<Result<_, _>>()?, replicates };
        status.judge(self.waivers).map_err(Failure::Unfit)?;
        Ok((sets.swap_remove(0), status))
    }

    fn row(&self, name: &[u8]) -> String {
        format!("(SELECT journal FROM {} WHERE name = {})", self.table, Hex(name))
    }

    async fn check_table(&self, session: &Session, create: bool) -> Result<(), Failure> {
        let table = &self.table;
        let find = format!(
            "SELECT ENGINE, TABLE_COMMENT FROM information_schema.TABLES
            WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = _utf8mb4 {}",
            Hex(table.name().as_bytes())
        );
        let mut found = vec![self.status(session, &find).await?.0];
        if found[0].is_empty() && create {
            found = session.query(&format!("{}; {find}", table.create_sql())).await?.sets;
        }
        let problem = if found.first().is_none_or(Vec::is_empty) {
            "does not exist, or this account has no rights to it: run `LeaseTable::create_sql` as a migration".to_owned()
        } else if cell::<String>(&found, 0, 1)? != FORMAT {
            format!("is another program's, or in a later format: its comment must be '{FORMAT}'")
        } else if cell::<String>(&found, 0, 0)? != "InnoDB" {
            "must use the InnoDB engine".to_owned()
        } else {
            return Ok(());
        };
        Err(Failure::Unfit(BackendError::refused(format!("the table {table} {problem}"))))
    }
}

#[async_trait]
impl Driver for MySql {
    type Connection = Session;

    fn name(&self) -> String {
        format!("MySQL at {}", self.connector.address())
    }

    fn connect_timeout(&self) -> Duration {
        self.connector.timeout
    }

    async fn connect(&self) -> Result<Session, NoConnection> {
        let session = Session::begin(self.connector.connect().await?).await;
        session.map_err(|failure| NoConnection {
            error: BackendError::from(failure).without_effect(),
            turned_away: false,
        })
    }

    async fn close(&self, session: Session) {
        session.close().await;
    }

    fn is_closed(&self, session: &Session) -> bool {
        session.is_closed()
    }

    fn pipelines(&self, _: &Session) -> bool {
        false
    }

    async fn prepare(&self, session: &Session, create: bool) -> Result<(), BackendError> {
        Ok(self.check_table(session, create).await?)
    }

    async fn glance(&self, session: &Session) -> Result<Sighting, Failure> {
        let mut sets = session.query(&format!("SELECT {}, {SIGNS}", self.row(MARKER))).await?.sets;
        let row = sets.iter_mut().flatten().next().ok_or_else(malformed)?;
        sighting(session, take(row, 0)?, row)
    }

    async fn examine(&self, session: &Session) -> Result<(Sighting, Server), Failure> {
        let read = format!("SELECT {}, {SIGNS}, {}", self.row(MARKER), self.row(SWEEP));
        let (mut rows, status) = self.status(session, &read).await?;
        let row = rows.first_mut().ok_or_else(malformed)?;
        self.floor.fetch_max(take::<Option<u64>>(row, 2)?.unwrap_or(0), Ordering::Relaxed);
        let [id, host, port] = ["server_id", "hostname", "port"].map(|name| status.get(name));
        // An ordinary account cannot see replicas, and any server with a binary log may have one.
        let replicas = usize::from(status.is_on("log_bin"));
        let server = Server {
            id: format!("{id}:{host}:{port}:{}", session.started.load(Ordering::Relaxed)),
            replicas,
            responsive: replicas,
            ..Server::default()
        };
        Ok((sighting(session, take(row, 0)?, row)?, server))
    }

    async fn replace_marker(
        &self,
        session: &Session,
        old: Option<&[u8]>,
        new: &str,
    ) -> Result<bool, Failure> {
        self.replace(session, MARKER, old, new).await
    }

    fn tag(&self, session: &Session) -> String {
        session.tag.clone()
    }

    /// The connection went with its request.
    async fn answers_again(&self, _: &Session) -> bool {
        std::future::pending().await
    }

    async fn end_statements(
        &self,
        session: &Session,
        tags: &[String],
    ) -> Result<Vec<String>, Failure> {
        let tag = format!("CAST(LEFT(INFO, {}) AS BINARY)", session.tag.len());
        let find = format!(
            "SELECT ID, {tag} FROM information_schema.PROCESSLIST WHERE {tag} IN ({})",
            list(tags.iter().map(String::as_bytes))
        );
        let mut running = Vec::new();
        for mut row in session.query(&find).await?.sets.into_iter().flatten() {
            // It may have ended meanwhile.
            if session.query(&format!("KILL {}", take::<u64>(&mut row, 0)?)).await.is_ok() {
                running.push(take(&mut row, 1)?);
            }
        }
        Ok(running)
    }
}
