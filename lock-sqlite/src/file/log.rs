//! The write-ahead log: whether it is still the one that was opened, and when to empty it.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

/// SQLite cuts the log back to this when it starts it afresh, so a longer one is due for a checkpoint.
pub(super) const LIMIT: u64 = 16 << 20;

/// The database and its log, as they were when opened.
pub(super) struct Files([(PathBuf, (u64, u64)); 2]);

pub(super) fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

impl Files {
    pub(super) fn of(database: &Path) -> std::io::Result<Self> {
        let log = beside(&database.canonicalize()?, "-wal");
        let [database, log] = [database.to_owned(), log]
            .map(|path| fs::metadata(&path).map(|file| (path, identity(&file))));
        Ok(Self([database?, log?]))
    }

    /// The log's length, unless either file has been deleted or replaced.
    pub(super) fn log_bytes(&self) -> Option<u64> {
        let [database, log] = self
            .0
            .each_ref()
            .map(|(path, known)| fs::metadata(path).ok().filter(|file| identity(file) == *known));
        database.and(log).map(|log| log.len())
    }
}

/// Copies the log into the database while `guard` keeps writers out. Up to SQLite 3.51.2, a
/// checkpoint that races a write can damage the file, and a user's build may choose such a version.
pub(super) fn checkpoint(connection: &Connection, guard: &Connection) -> rusqlite::Result<()> {
    guard.execute_batch("BEGIN IMMEDIATE")?;
    let copied = connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
    guard.execute_batch("ROLLBACK").and(copied)
}
