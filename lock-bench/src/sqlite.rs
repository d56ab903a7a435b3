//! SQLite, beside a hand-written lease table with a transaction for each call.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use lock_core::LockManager;
use lock_sqlite::SqliteBackendBuilder;
use rusqlite::Connection;

use crate::driver::{Lock, Shape, Turn};
use crate::ours::Attribute;
use crate::race::{Plan, Race};

const CREATE: &str = "PRAGMA journal_mode = WAL;
    CREATE TABLE by_hand (key TEXT PRIMARY KEY, owner INTEGER, expires INTEGER) WITHOUT ROWID";
const ACQUIRE: &str = "INSERT INTO by_hand VALUES (?1, ?2, ?3 + 30) ON CONFLICT (key)
    DO UPDATE SET owner = ?2, expires = ?3 + 30 WHERE expires < ?3";
const RELEASE: &str = "DELETE FROM by_hand WHERE key = ? AND owner = ?";

/// It blocks its caller's thread, which is quicker than any hand-over to another.
struct TransactionEach(Mutex<Connection>);

impl TransactionEach {
    fn open(path: &Path) -> Self {
        let connection = Connection::open(path).unwrap();
        connection.pragma_update(None, "synchronous", "NORMAL").unwrap();
        Self(connection.into())
    }

    fn execute(&self, sql: &str, parameters: impl rusqlite::Params) -> usize {
        self.0.lock().unwrap().prepare_cached(sql).unwrap().execute(parameters).unwrap()
    }
}

impl Lock for TransactionEach {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let (key, owner) = (&format!("bench:{turn}"), rand::random::<i64>());
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
        tokio::task::yield_now().await;
        while self.execute(ACQUIRE, (key, owner, now())) == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let entered = turn.work();
        assert_eq!(self.execute(RELEASE, (key, owner)), 1);
        entered
    }
}

pub(crate) fn run(plan: Plan) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let [ours, by_hand] = &["ours.db", "by_hand.db"].map(|name| directory.path().join(name));
    Connection::open(by_hand)?.execute_batch(CREATE)?;
    for (title, shape) in [
        ("256 callers, SQLite", Shape::distinct(256)),
        ("16 callers, SQLite", Shape::distinct(16)),
        ("1 caller, SQLite", Shape::distinct(1)),
        ("One key, 4 clients x 8 callers, SQLite", Shape::one_key()),
    ] {
        Race::new(title, None)
            .enter("ours", shape, async || {
                let backend = SqliteBackendBuilder::from(&**ours).connect().await.unwrap();
                Attribute(LockManager::new(backend))
            })
            .enter("a transaction each", shape, async || TransactionEach::open(by_hand))
            .run(plan);
    }
    Ok(())
}
