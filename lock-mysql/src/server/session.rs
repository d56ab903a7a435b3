//! One open connection, on which several statements travel as one request.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::{OwnerToken, uptime};
use lock_sql::server::Failure;
use mysql_async::prelude::{FromValue, Queryable};
use mysql_async::{Conn, Row};
use parking_lot::Mutex;

use crate::error::{self, malformed};

/// The server ends a connection that is idle for this long, and so clears out half-open ones.
const IDLE_SECONDS: u64 = 600;

/// Under the defaults a row is waited for 50 s, a table for a day, and a value that is too long is cut.
const SETTINGS: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET SESSION autocommit = 1, innodb_lock_wait_timeout = 1, lock_wait_timeout = 2,
        sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00',
        sql_safe_updates = 0, sql_select_limit = 18446744073709551615";

/// No statement gives the time at which the server started, so it is worked out.
pub(super) const START: &str =
    "SELECT UNIX_TIMESTAMP(); SHOW GLOBAL STATUS LIKE 'Uptime'; SELECT UNIX_TIMESTAMP()";

/// An account with every right may write to a read-only server, so writes test this too.
pub(crate) const WRITABLE: &str = "CONCAT(@@read_only) IN ('0', 'OFF')";

pub(crate) struct Session {
    /// With the uptime of its last use. It is away during a request, and gone if that is dropped.
    idle: Mutex<Option<(Conn, Duration)>>,
    /// A comment that begins each request, by which it is found on the server.
    pub(super) tag: String,
    /// When its server started, in seconds.
    pub(super) started: AtomicU64,
    pub(crate) is_mariadb: bool,
}

/// The answer to one request.
pub(crate) struct Reply {
    /// How many rows its first statement changed.
    pub(crate) changed: u64,
    /// The rows of each statement that gives any columns.
    pub(crate) sets: Vec<Vec<Row>>,
}

impl Session {
    pub(super) async fn begin(connection: Conn) -> Result<Self, Failure> {
        let mut session = Self {
            idle: Mutex::new(Some((connection, uptime()))),
            tag: format!("/*{}*/", OwnerToken::random()),
            started: AtomicU64::new(0),
            is_mariadb: false,
        };
        let sql = format!(
            "{SETTINGS}, wait_timeout = {IDLE_SECONDS}; SELECT VERSION(), {WRITABLE}; {START}"
        );
        let sets = session.query_with_start(&sql).await?;
        if !cell(&sets, 0, 1)? {
            session.close().await;
            return Err(Failure::Unfit(error::read_only()));
        }
        session.is_mariadb = cell::<String>(&sets, 0, 0)?.contains("MariaDB");
        Ok(session)
    }

    /// Each statement of `sql` is a transaction of its own.
    pub(crate) async fn query(&self, sql: &str) -> Result<Reply, Failure> {
        let closed = || Failure::Broken(BackendError::unavailable("the connection has closed"));
        let (mut connection, _) = self.idle.lock().take().ok_or_else(closed)?;
        let sql = [&self.tag, sql].concat();
        let outcome = loop {
            match request(&mut connection, &sql).await {
                Err(Failure::Undone(cause)) if error::code(&cause) == Some(error::DEADLOCK) => {}
                outcome => break outcome,
            }
        };
        if !matches!(outcome, Err(Failure::Broken(_))) {
            *self.idle.lock() = Some((connection, uptime()));
        }
        outcome
    }

    /// For `sql` that has one set of rows and then [`START`].
    pub(super) async fn query_with_start(&self, sql: &str) -> Result<Vec<Vec<Row>>, Failure> {
        loop {
            let sets = self.query(sql).await?.sets;
            let [before, running, after] =
                [(1, 0), (2, 1), (3, 0)].map(|(set, at)| cell(&sets, set, at));
            let (before, running, after): (u64, u64, u64) = (before?, running?, after?);
            if before == after {
                // A clock that was set back makes the uptime wrap.
                self.started.store(before.wrapping_sub(running), Ordering::Relaxed);
                return Ok(sets);
            }
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        let is_fresh = |used| uptime() < used + Duration::from_secs(IDLE_SECONDS / 2);
        !self.idle.lock().as_ref().is_some_and(|&(_, used)| is_fresh(used))
    }

    pub(super) async fn close(self) {
        if let Some((connection, _)) = self.idle.into_inner() {
            drop(connection.disconnect().await);
        }
    }
}

async fn request(connection: &mut Conn, sql: &str) -> Result<Reply, Failure> {
    let mut result =
        connection.query_iter(sql).await.map_err(|cause| error::of_statement(&cause))?;
    let mut reply = Reply { changed: result.affected_rows(), sets: Vec::new() };
    // One more read than it seems to need, since the driver calls a result empty if an error is next.
    let mut is_last = false;
    while !is_last {
        is_last = result.is_empty();
        let has_columns = !is_last && !result.columns_ref().is_empty();
        let rows = result.collect().await.map_err(|cause| match error::of_statement(&cause) {
            // The first statement has been committed.
            Failure::Undone(cause) | Failure::NoTable(cause) | Failure::Unfit(cause)
                if reply.changed > 0 =>
            {
                Failure::Broken(cause.with_effect())
            }
            failure => failure,
        })?;
        reply.sets.extend(has_columns.then_some(rows));
    }
    Ok(reply)
}

/// A value from the first row of one set.
pub(crate) fn cell<T: FromValue>(sets: &[Vec<Row>], set: usize, at: usize) -> Result<T, Failure> {
    let value = sets.get(set).and_then(|rows| rows.first()?.get_opt(at)?.ok());
    value.ok_or_else(malformed)
}

/// Takes a value out of a row.
pub(crate) fn take<T: FromValue>(row: &mut Row, at: usize) -> Result<T, Failure> {
    row.take_opt(at).and_then(Result::ok).ok_or_else(malformed)
}
