//! Reads and writes the record of each key, inside a transaction.

use lock_core::BackendError;
use lock_sql::records::{Applied, KeyCalls, Record};
use rusqlite::{CachedStatement, Connection, OptionalExtension};

use super::clock::Clock;

/// The inner error is that of one damaged row, which must not fail the other keys.
type Outcome<T> = rusqlite::Result<Result<T, BackendError>>;

pub(super) struct Rows<'a> {
    select: CachedStatement<'a>,
    replace: CachedStatement<'a>,
    delete: CachedStatement<'a>,
    bytes: Vec<u8>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(connection: &'a Connection) -> rusqlite::Result<Self> {
        Ok(Self {
            select: connection.prepare_cached("SELECT record FROM locks WHERE key = ?")?,
            replace: connection.prepare_cached("INSERT OR REPLACE INTO locks VALUES (?, ?, ?)")?,
            delete: connection.prepare_cached("DELETE FROM locks WHERE key = ?")?,
            bytes: Vec::new(),
        })
    }

    pub(super) fn read(
        &mut self,
        key: &str,
    ) -> rusqlite::Result<Option<Result<Record, BackendError>>> {
        let read =
            |row: &rusqlite::Row<'_>| Ok(Record::read(row.get_ref(0)?.as_bytes().unwrap_or(&[])));
        self.select.query_row([key.as_bytes()], read).optional()
    }

    pub(super) fn apply(
        &mut self,
        calls: KeyCalls<'_>,
        clock: &mut Clock,
        floor: u64,
    ) -> Outcome<Applied> {
        let (key, stored) = (calls.key().as_bytes(), self.read(calls.key())?);
        let had_row = stored.is_some();
        let mut record = match stored.transpose() {
            Ok(record) => record.unwrap_or_default(),
            Err(damage) => return Ok(Err(damage)),
        };
        let applied = record.apply(calls, clock.time, floor);
        clock.note(record.last_number());
        if let Some(expires) = record.expires() {
            self.bytes.clear();
            record.write(&mut self.bytes);
            self.replace.execute((key, expires.cast_signed(), &self.bytes))?;
        } else if had_row {
            self.delete.execute([key])?;
        }
        Ok(Ok(applied))
    }
}
