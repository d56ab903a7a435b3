//! The statements by which the shared layer keeps watch on PostgreSQL.

use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::async_trait;
use lock_core::backend::monitor::Server;
use lock_sql::server::{Driver, Failure, NoConnection, Sighting};
use parking_lot::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Type};

use super::session::Session;
use crate::connection::connector::{self, Connector};
use crate::error;
use crate::table::LeaseTable;

/// A slot shows a standby that is not connected.
const EXAMINE: &str = "SELECT {marker},
    (SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'physical') AS slots,
    current_setting('transaction_read_only')::boolean AS read_only";

/// Replaces the marker `$1` with `$2`, and gives a row if it did.
const REPLACE_MARKER: &str = "INSERT INTO {table} AS l (key, revision, expires, body)
    VALUES ({marker_key}, 0, 1::bigint << 62, $2)
    ON CONFLICT (key) DO UPDATE SET body = $2 WHERE l.body IS NOT DISTINCT FROM $1 RETURNING true";

const TIMELINE: &str = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)";
const FIRST_TIMELINE: &str = "00000001";

/// The protocol's own request to cancel is not used, since it crashes PgBouncer 1.18. The age spares
/// any later statement of a session that has answered meanwhile.
const TERMINATE: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = session_user AND state = 'active' AND query ^@ ANY ($1)
        AND query_start < now() - interval '400 ms'";

pub(crate) struct Postgres {
    pub(crate) connector: Connector,
    pub(crate) table: LeaseTable,
    /// The last primary that was examined: when it started, and its timeline.
    timeline: Mutex<Option<(i64, String)>>,
}

impl Postgres {
    pub(crate) fn new(connector: Connector, table: LeaseTable) -> Self {
        Self { connector, table, timeline: Mutex::default() }
    }

    async fn timeline(&self, session: &Session, started: i64) -> Result<String, Failure> {
        let known = self.timeline.lock().clone();
        if let Some((_, timeline)) = known.filter(|(known, _)| *known == started) {
            return Ok(timeline);
        }
        let timeline = match session.query(TIMELINE, &[]).await {
            Ok(rows) => rows.first().and_then(|row| row.try_get(0).ok()),
            Err(Failure::Undone(_)) => None,
            Err(failure) => return Err(failure),
        };
        // A server that will not say may have been promoted each time that it starts.
        let timeline: String = timeline.unwrap_or_else(|| started.to_string());
        *self.timeline.lock() = Some((started, timeline.clone()));
        Ok(timeline)
    }
}

/// Reads the columns that `{marker}` adds to a statement.
pub(super) fn sighting(rows: &[Row]) -> Result<Sighting, Failure> {
    let [clock, started, senders] = ["clock", "started", "senders"].map(|it| get::<i64>(rows, it));
    Ok(Sighting::new(get(rows, "marker")?, clock?.cast_unsigned(), (started?, senders?)))
}

fn get<'a, T: FromSql<'a>>(rows: &'a [Row], column: &str) -> Result<T, Failure> {
    let value = rows.first().and_then(|row| row.try_get(column).ok());
    value.ok_or_else(|| Failure::Broken(error::malformed()))
}

#[async_trait]
impl Driver for Postgres {
    type Connection = Session;

    fn name(&self) -> String {
        format!("PostgreSQL at {}", self.connector.servers())
    }

    fn connect_timeout(&self) -> Duration {
        self.connector.timeout()
    }

    async fn connect(&self) -> Result<Session, NoConnection> {
        Session::open(&self.connector).await.map_err(|failure| match failure {
            connector::NoConnection::Driver(cause) => NoConnection {
                error: error::of_connecting(&self.connector.servers(), &cause),
                turned_away: error::turns_away(&cause),
            },
            connector::NoConnection::Unasked(error) => NoConnection { error, turned_away: false },
        })
    }

    async fn close(&self, session: Session) {
        session.close().await;
    }

    fn is_closed(&self, session: &Session) -> bool {
        session.client.is_closed()
    }

    fn pipelines(&self, session: &Session) -> bool {
        session.pipelines()
    }

    async fn prepare(&self, session: &Session, create: bool) -> Result<(), BackendError> {
        session.prepare(&self.table, create).await
    }

    async fn glance(&self, session: &Session) -> Result<Sighting, Failure> {
        sighting(&session.query(&self.table.render("SELECT {marker}"), &[]).await?)
    }

    async fn examine(&self, session: &Session) -> Result<(Sighting, Server), Failure> {
        let rows = session.query(&self.table.render(EXAMINE), &[]).await?;
        if get(&rows, "read_only")? {
            return Err(Failure::Unfit(error::read_only()));
        }
        let (started, senders) = (get(&rows, "started")?, get::<i64>(&rows, "senders")?);
        let server = Server {
            id: i64::to_string(&started),
            term: Some(self.timeline(session, started).await?).filter(|it| it != FIRST_TIMELINE),
            restarted: false,
            replicas: senders.max(get(&rows, "slots")?) as usize,
            responsive: senders as usize,
        };
        Ok((sighting(&rows)?, server))
    }

    async fn replace_marker(
        &self,
        session: &Session,
        old: Option<&[u8]>,
        new: &str,
    ) -> Result<bool, Failure> {
        let change = [(&old as _, Type::BYTEA), (&new.as_bytes() as _, Type::BYTEA)];
        Ok(!session.query(&self.table.render(REPLACE_MARKER), &change).await?.is_empty())
    }

    fn tag(&self, session: &Session) -> String {
        session.tag.clone()
    }

    async fn answers_again(&self, session: &Session) -> bool {
        session.client.check_connection().await.is_ok()
    }

    async fn end_statements(
        &self,
        session: &Session,
        tags: &[String],
    ) -> Result<Vec<String>, Failure> {
        session.query(TERMINATE, &[(&tags, Type::TEXT_ARRAY)]).await.map(|_| Vec::new())
    }
}
