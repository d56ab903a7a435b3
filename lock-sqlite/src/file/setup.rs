//! Opens the file, and makes it if it is missing.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use lock_core::BackendError;
use rusqlite::{Connection, OpenFlags};

use super::clock::{Clock, Reading, micros};
use super::disk::require_local;
use super::log::{LIMIT, beside};
use crate::error::Failure;
use crate::target::Target;

/// "lock" in ASCII.
const APPLICATION_ID: i64 = 0x6c6f_636b;
const FORMAT: i64 = 1;

const TABLES: &str = "CREATE TABLE locks (
    key     BLOB PRIMARY KEY,
    expires INTEGER NOT NULL,
    record  BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE clock (
    opens       INTEGER NOT NULL,
    boot        TEXT NOT NULL,
    uptime      INTEGER NOT NULL,
    wall        INTEGER NOT NULL,
    time        INTEGER NOT NULL,
    last_number INTEGER NOT NULL,
    reserved    INTEGER NOT NULL,
    forced      INTEGER NOT NULL
);";

/// About half a second in all, after which the manager hears the cause and tries again.
const MOST_PAUSES: i32 = 500;

/// SQLite's own pauses grow to 100 ms, in which busier processes would take every turn.
pub(super) fn pause(earlier: i32) -> bool {
    sleep(Duration::from_micros(50) * earlier.clamp(1, 20).unsigned_abs());
    earlier < MOST_PAUSES
}

/// A connection to a file that has its tables.
pub(super) fn open(target: &Target) -> Result<Connection, Failure> {
    let path = &target.path;
    let directory = path.parent().unwrap_or(path);
    if !target.local_disk {
        require_local(if path.exists() { path } else { directory })?;
    }
    if !target.create_file && !path.exists() {
        let problem = "does not exist: nothing has taken a lock there yet, or its name is wrong";
        return Err(BackendError::refused(format!("{} {problem}", path.display())).into());
    }
    let is_made = || fs::metadata(path).is_ok_and(|file| file.len() > 0);
    let turn = if is_made() { None } else { Some(take_turn(directory)?) };
    if turn.is_some() && !is_made() {
        // They belong to a file that was deleted, and which some process may still have open.
        ["-wal", "-shm"].iter().for_each(|suffix| drop(fs::remove_file(beside(path, suffix))));
    }
    let connection = connect(path)?;
    if !is_ours(&connection, path)? {
        create(&connection, target)?;
    }
    Ok(connection)
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
    #[allow(unused_mut, reason = "only later versions of rusqlite need it")]
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_handler(Some(pause))?;
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    for (name, value) in [("wal_autocheckpoint", 0), ("journal_size_limit", LIMIT.cast_signed())] {
        connection.pragma_update_and_check(None, name, value, |_| Ok(()))?;
    }
    Ok(connection)
}

/// Keeps other processes from making a file in `directory` until it is dropped.
fn take_turn(directory: &Path) -> Result<File, BackendError> {
    let failed = |error| format!("cannot make a file in {}: {error}", directory.display());
    let turn = File::open(directory).map_err(|error| BackendError::refused(failed(error)))?;
    let mut pauses = 0..;
    loop {
        match turn.try_lock() {
            Ok(()) => return Ok(turn),
            Err(TryLockError::WouldBlock) if pauses.next().is_some_and(pause) => {}
            Err(error) => return Err(BackendError::unavailable(failed(error.into()))),
        }
    }
}

/// False if it is empty.
fn is_ours(connection: &Connection, path: &Path) -> Result<bool, Failure> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version";
    let found: (i64, i64, i64) = connection.query_row(sql, [], |row| row.try_into())?;
    let problem = match found {
        (APPLICATION_ID, FORMAT, _) => return Ok(true),
        (0, 0, 0) => return Ok(false),
        (APPLICATION_ID, ..) => "is in a later version's format",
        _ => "holds other data: locks need a file of their own",
    };
    Err(BackendError::refused(format!("{} {problem}", path.display())).into())
}

fn create(connection: &Connection, target: &Target) -> Result<(), Failure> {
    let mode: String =
        connection.pragma_update_and_check(None, "journal_mode", "WAL", |row| row.get(0))?;
    if mode != "wal" {
        return Err(BackendError::refused("this build of SQLite has no write-ahead log").into());
    }
    connection.execute_batch("BEGIN IMMEDIATE")?;
    if !is_ours(connection, &target.path)? {
        connection.execute_batch(TABLES)?;
        connection.pragma_update(None, "application_id", APPLICATION_ID)?;
        connection.pragma_update(None, "user_version", FORMAT)?;
        let mut clock = Clock::default();
        clock.advance(Reading::now());
        let opens = clock.time + micros(target.restart_grace);
        let [opens, uptime, wall, time] =
            [opens, clock.uptime, clock.wall, clock.time].map(u64::cast_signed);
        connection.execute(
            "INSERT INTO clock VALUES (?, ?, ?, ?, ?, 0, 0, 0)",
            (opens, clock.boot, uptime, wall, time),
        )?;
    }
    Ok(connection.execute_batch("COMMIT")?)
}
