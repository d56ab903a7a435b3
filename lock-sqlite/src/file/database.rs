//! The transactions on an open file.

use std::sync::Arc;
use std::time::Duration;

use lock_core::BackendError;
use lock_sql::key_range;
use lock_sql::records::{Applied, Batch, Record};
use rusqlite::{Connection, OptionalExtension};

use super::clock::{Clock, Reading};
use super::log::{self, Files};
use super::rows::Rows;
use super::setup;
use crate::error::Failure;
use crate::target::Target;

/// How many rows one transaction sweeps, so that it keeps nobody waiting for long.
const SWEPT_AT_ONCE: usize = 2000;

type PerKey<T> = Vec<Result<T, BackendError>>;

pub(crate) struct Database {
    connection: Connection,
    /// Only for checkpoints.
    guard: Connection,
    files: Files,
    log_bytes: u64,
    /// How many forced releases there had been at the last patrol.
    forced: i64,
    /// The file's time at which its grace ends.
    opens: u64,
    /// What is left of that grace, as of the last transaction.
    pub(crate) closed_for: Duration,
}

impl Database {
    pub(crate) fn open(target: &Target) -> Result<Self, Failure> {
        let (connection, guard) = (setup::open(target)?, setup::connect(&target.path)?);
        let opens: i64 = connection.query_row("SELECT opens FROM clock", [], |row| row.get(0))?;
        let files = Files::of(&target.path).map_err(BackendError::unavailable)?;
        // The name may have passed to another file since the first connection was made.
        if guard.query_row("SELECT opens FROM clock", [], |row| row.get::<_, i64>(0))? != opens {
            return Err(BackendError::unavailable("the file was replaced as it was opened").into());
        }
        let (opens, closed_for) = (opens.cast_unsigned(), Duration::ZERO);
        let mut database =
            Self { connection, guard, files, log_bytes: 0, forced: 0, opens, closed_for };
        database.transaction("BEGIN", |_, _| Ok(()))?;
        database.hears_of_forced()?;
        Ok(database)
    }

    /// Whether a process that opened the same path now would share this file.
    pub(crate) fn is_in_place(&mut self) -> bool {
        self.files.log_bytes().map(|bytes| self.log_bytes = bytes).is_some()
    }

    pub(crate) fn apply(&mut self, batch: &Batch) -> Result<PerKey<Applied>, Failure> {
        if !batch.has_min_hold()
            && let Some(outcomes) = self.apply_as(false, batch)?
        {
            return Ok(outcomes);
        }
        self.connection.pragma_update(None, "synchronous", "FULL")?;
        let outcomes = self.apply_as(true, batch);
        self.connection.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(outcomes?.unwrap_or_default())
    }

    /// Gives `None`, with nothing done, if it would wait for the disk or for another process.
    pub(crate) fn apply_at_once(
        &mut self,
        batch: &Batch,
    ) -> Result<Option<PerKey<Applied>>, Failure> {
        if batch.has_min_hold() || self.log_bytes > log::LIMIT {
            return Ok(None);
        }
        self.connection.busy_timeout(Duration::ZERO)?;
        let outcome = self.apply_as(false, batch);
        self.connection.busy_handler(Some(setup::pause))?;
        if outcome.as_ref().is_err_and(Failure::is_busy) { Ok(None) } else { outcome }
    }

    /// Gives `None`, with nothing done, if the commit must be flushed and would not be.
    fn apply_as(
        &mut self,
        flushed: bool,
        batch: &Batch,
    ) -> Result<Option<PerKey<Applied>>, Failure> {
        self.transaction("BEGIN IMMEDIATE", |connection, mut clock| {
            if clock.reserve() && !flushed {
                return Ok(None);
            }
            let (mut rows, floor) = (Rows::new(connection)?, clock.floor());
            let outcomes = batch.keys().map(|calls| rows.apply(calls, &mut clock, floor));
            let outcomes = outcomes.collect::<rusqlite::Result<_>>()?;
            if !clock.is_news {
                return Ok(Some(outcomes));
            }
            let Clock { boot, uptime, wall, time, last_number, reserved, .. } = clock;
            let [uptime, wall, time, last_number, reserved] =
                [uptime, wall, time, last_number, reserved].map(u64::cast_signed);
            let sql = "UPDATE clock
                SET boot = ?, uptime = ?, wall = ?, time = ?, last_number = ?, reserved = ?";
            connection.prepare_cached(sql)?.execute((
                boot,
                uptime,
                wall,
                time,
                last_number,
                reserved,
            ))?;
            Ok(Some(outcomes))
        })
    }

    pub(crate) fn read(&mut self, keys: &[Arc<str>]) -> Result<PerKey<(Record, u64)>, Failure> {
        self.transaction("BEGIN", |connection, clock| {
            let mut rows = Rows::new(connection)?;
            let records = keys.iter().map(|key| {
                let record = rows.read(key)?.unwrap_or_else(|| Ok(Record::default()));
                Ok(record.map(|record| (record, clock.time)))
            });
            records.collect()
        })
    }

    pub(crate) fn keys(&mut self, prefix: &str) -> Result<Vec<String>, Failure> {
        self.transaction("BEGIN", |connection, clock| {
            let sql =
                "SELECT CAST(key AS TEXT) FROM locks WHERE key >= ? AND key < ? AND expires > ?";
            let ((from, below), mut statement) = (key_range(prefix), connection.prepare(sql)?);
            statement
                .query_map((from, below, clock.time.cast_signed()), |row| row.get(0))?
                .collect()
        })
    }

    /// Removes rows whose holders and waiters all went without a word, from the key `from` on. Gives
    /// the key to go on from, if there may be more.
    pub(crate) fn sweep(&mut self, from: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        self.transaction("BEGIN IMMEDIATE", |connection, clock| {
            let sql =
                format!("SELECT key FROM locks WHERE key >= ? LIMIT 1 OFFSET {SWEPT_AT_ONCE}");
            let next: Option<Vec<u8>> =
                connection.query_row(&sql, [from], |row| row.get(0)).optional()?;
            let below = next.clone().unwrap_or_else(|| key_range("").1);
            let sql = "DELETE FROM locks WHERE key >= ? AND key < ? AND expires <= ?";
            connection.execute(sql, (from, below, clock.time.cast_signed()))?;
            Ok(next)
        })
    }

    /// Has every process check its leases at its next patrol.
    pub(crate) fn announce_forced(&mut self) -> Result<(), Failure> {
        Ok(self.connection.execute_batch("UPDATE clock SET forced = forced + 1")?)
    }

    /// Whether a release has been forced since this was last asked.
    pub(crate) fn hears_of_forced(&mut self) -> Result<bool, Failure> {
        let mut statement = self.connection.prepare_cached("SELECT forced FROM clock")?;
        let forced = statement.query_row([], |row| row.get(0))?;
        Ok(std::mem::replace(&mut self.forced, forced) != forced)
    }

    /// For after a write has been answered.
    pub(crate) fn checkpoint_if_due(&mut self) -> Result<(), Failure> {
        if std::mem::take(&mut self.log_bytes) > log::LIMIT
            && self.files.log_bytes() > Some(log::LIMIT)
        {
            log::checkpoint(&self.connection, &self.guard)?;
        }
        Ok(())
    }

    fn transaction<T>(
        &mut self,
        begin: &str,
        work: impl FnOnce(&Connection, Clock) -> rusqlite::Result<T>,
    ) -> Result<T, Failure> {
        let connection = &self.connection;
        let run = |sql| connection.prepare_cached(sql)?.execute([]);
        run(begin)?;
        let outcome = read_clock(connection).and_then(|clock| {
            self.closed_for = Duration::from_micros(self.opens.saturating_sub(clock.time));
            let value = work(connection, clock)?;
            run("COMMIT").map(|_| value)
        });
        if !connection.is_autocommit() {
            run("ROLLBACK")?;
        }
        Ok(outcome?)
    }
}

/// The machine's clocks are read after the row, so they are never behind it.
fn read_clock(connection: &Connection) -> rusqlite::Result<Clock> {
    let sql = "SELECT boot, uptime, wall, time, last_number, reserved FROM clock";
    let mut clock = connection.prepare_cached(sql)?.query_row([], |row| {
        let number = |at| row.get(at).map(i64::cast_unsigned);
        let (uptime, wall, time) = (number(1)?, number(2)?, number(3)?);
        Ok(Clock {
            boot: row.get(0)?,
            uptime,
            wall,
            time,
            last_number: number(4)?,
            reserved: number(5)?,
            is_news: false,
        })
    })?;
    clock.advance(Reading::now());
    Ok(clock)
}
