//! What the tests share.

use std::path::PathBuf;
use std::time::Duration;

use lock_core::LockManager;
use lock_sqlite::{SqliteBackend, SqliteBackendBuilder};
use rusqlite::Connection;
use tempfile::TempDir;

pub(crate) const LONG: Duration = Duration::from_hours(1);

/// Where a file will be.
pub(crate) struct Place {
    pub(crate) path: PathBuf,
    pub(crate) directory: TempDir,
}

impl Place {
    pub(crate) fn new() -> Self {
        let directory = TempDir::new().unwrap();
        Self { path: directory.path().join("locks.db"), directory }
    }

    pub(crate) async fn manager(&self) -> LockManager {
        LockManager::new(connect(self.path.clone()).await)
    }

    pub(crate) fn execute(&self, sql: &str) {
        Connection::open(&self.path).unwrap().execute_batch(sql).unwrap();
    }

    pub(crate) fn rows(&self) -> i64 {
        let connection = Connection::open(&self.path).unwrap();
        connection.query_row("SELECT count(*) FROM locks", [], |row| row.get(0)).unwrap()
    }
}

/// With no grace, since a new directory has forgotten nothing.
pub(crate) async fn connect(path: PathBuf) -> SqliteBackend {
    SqliteBackendBuilder::from(path).restart_grace(Duration::ZERO).connect().await.unwrap()
}
