//! Finds out which server a session leads to, and keeps that server's marker up to date.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lock_core::backend::monitor::{LocalClocks, Reading, Server, Step, StoreTime};
use lock_core::backend::{Doubt, uptime};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row};

use super::database::Database;
use super::health::Identity;
use super::overdue;
use super::session::{Session, StatementFailure};
use crate::connection::connector::NoConnection;

/// More than any one survey needs, unless other processes keep changing the marker.
pub(super) const MOST_STEPS: usize = 6;

/// Enough for a new connection with TLS and a login, at a round trip of 200 ms.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

/// A slot shows a standby that is not connected.
const READ: &str = "SELECT {marker},
    (SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'physical') AS slots,
    current_setting('transaction_read_only')::boolean AS read_only";

/// Replaces the marker `$1` with `$2`, and gives a row if it did.
pub(super) const WRITE: &str = "INSERT INTO {table} AS l (key, revision, expires, body)
    VALUES ({marker_key}, 0, 1::bigint << 62, $2)
    ON CONFLICT (key) DO UPDATE SET body = $2 WHERE l.body IS NOT DISTINCT FROM $1 RETURNING true";

const TIMELINE: &str = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)";
const FIRST_TIMELINE: &str = "00000001";

/// What a session leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Finding {
    Primary,
    ReadOnly,
    /// A newer connection has found another server.
    Replaced,
    /// Other processes keep changing the marker.
    Changing,
}

/// The columns that `{marker}` adds to a statement.
struct Sighting {
    marker: Option<Vec<u8>>,
    started: i64,
    /// How many standbys are connected.
    senders: usize,
    time: StoreTime,
}

impl Sighting {
    fn of(row: &Row, sent: Duration) -> Result<Self, Error> {
        let micros = row.try_get::<_, i64>("clock")?.cast_unsigned();
        let time = StoreTime { micros, sent, received: uptime() };
        let senders = row.try_get::<_, i64>("senders")? as usize;
        Ok(Self { marker: row.try_get("marker")?, started: row.try_get("started")?, senders, time })
    }

    fn reading(&self, session: &Session) -> Reading<'_> {
        Reading { marker: self.marker.as_deref(), time: self.time, connected: session.opened }
    }
}

/// Whether a statement that selected `{marker}` ran on the known server, with nothing changed.
pub(crate) fn shows_no_news(
    database: &Database,
    session: &Session,
    row: &Row,
    sent: Duration,
) -> bool {
    Sighting::of(row, sent).is_ok_and(|seen| {
        let health = database.health.lock();
        health.identity.as_ref().is_some_and(|known| known.started == seen.started)
            && health.senders == seen.senders
            && health.monitor.is_unchanged(&seen.reading(session))
    })
}

pub(crate) async fn survey(
    database: &Database,
    session: &Session,
    deadline: Instant,
) -> Result<Finding, StatementFailure> {
    let table = &database.table;
    for _ in 0..MOST_STEPS {
        let sent = uptime();
        let rows = session.query(&table.render(READ), &[], deadline).await;
        let rows = rows.inspect_err(|failure| note_missing_table(database, failure))?;
        let row = rows.first().ok_or(StatementFailure::Silence)?;
        let seen = Sighting::of(row, sent).map_err(StatementFailure::Failed)?;
        if row.try_get("read_only").map_err(StatementFailure::Failed)? {
            return Ok(Finding::ReadOnly);
        }
        let slots = row.try_get::<_, i64>("slots").map_err(StatementFailure::Failed)? as usize;
        let identity = identify(database, session, seen.started, deadline).await?;
        match observe(database, session, &seen, identity, slots) {
            Step::Done => return Ok(Finding::Primary),
            Step::Reconnect => return Ok(Finding::Replaced),
            Step::ReadAgain => {}
            Step::Write(new) => {
                let change =
                    [(&seen.marker as _, Type::BYTEA), (&new.as_bytes() as _, Type::BYTEA)];
                session.query(&table.render(WRITE), &change, deadline).await?;
            }
        }
    }
    Ok(Finding::Changing)
}

/// Opens a new connection, to see whether the address still leads to the same server. Says whether
/// anything answered.
pub(crate) async fn probe(database: Arc<Database>) -> bool {
    let (asked, deadline) = (uptime(), Instant::now() + PROBE_PATIENCE);
    match timeout_at(deadline, Session::open(&database)).await {
        Ok(Ok(session)) => {
            let finding = survey(&database, &session, deadline).await;
            let is_silent = matches!(finding, Err(StatementFailure::Silence));
            tokio::spawn(async move {
                if !is_silent || overdue::recover(&database, &session).await {
                    let _ = timeout(PROBE_PATIENCE, session.close()).await;
                }
            });
            finding.is_ok()
        }
        // A server that is full, or whose password has changed, is no sign of a failover.
        Ok(Err(NoConnection::Driver(error))) if crate::error::turns_away(&error) => {
            database.health.lock().backing.vouch(asked);
            true
        }
        _ => false,
    }
}

fn observe(
    database: &Database,
    session: &Session,
    seen: &Sighting,
    identity: Identity,
    slots: usize,
) -> Step {
    let server = Server {
        id: identity.started.to_string(),
        term: identity.timeline.clone(),
        restarted: false,
        replicas: seen.senders.max(slots),
        responsive: seen.senders,
    };
    let mut health = database.health.lock();
    let (step, doubt) =
        health.monitor.observe(&seen.reading(session), &server, LocalClocks::read());
    if matches!(step, Step::Done | Step::Write(_)) {
        (health.identity, health.senders) = (Some(identity), seen.senders);
    }
    if step == Step::Done {
        health.backing.vouch(session.opened);
    }
    let announced = health.monitor.take_announced();
    drop(health);
    doubt.inspect(|&doubt| database.notices.doubt(doubt, |_| true));
    announced.into_iter().for_each(|keys| database.notices.doubt(Doubt::Check, keys));
    step
}

async fn identify(
    database: &Database,
    session: &Session,
    started: i64,
    deadline: Instant,
) -> Result<Identity, StatementFailure> {
    let known = database.health.lock().identity.clone();
    if let Some(known) = known.filter(|known| known.started == started) {
        return Ok(known);
    }
    let timeline = match session.query(TIMELINE, &[], deadline).await {
        Ok(rows) => rows.first().and_then(|row| row.try_get(0).ok()),
        Err(StatementFailure::Failed(error)) if error.as_db_error().is_some() => None,
        Err(failure) => return Err(failure),
    };
    // A server that will not say may have been promoted each time that it starts.
    let timeline: String = timeline.unwrap_or_else(|| started.to_string());
    Ok(Identity { started, timeline: Some(timeline).filter(|it| it != FIRST_TIMELINE) })
}

/// Every lease went with the table. The next call makes a new one, if it may.
fn note_missing_table(database: &Database, failure: &StatementFailure) {
    if matches!(failure, StatementFailure::Failed(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE))
    {
        database.prepared.store(false, Ordering::Relaxed);
        database.notices.doubt(Doubt::Lost, |_| true);
    }
}
