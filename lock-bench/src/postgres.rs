//! PostgreSQL, beside a hand-written lease table with the same pool size and durability.

use std::time::{Duration, Instant};

use anyhow::Result;
use lock_core::LockManager;
use lock_postgres::PostgresBackend;
use lock_postgres::deadpool_postgres::{Manager, Pool};
use lock_postgres::tokio_postgres::NoTls;
use lock_testkit::PostgresServer;

use crate::driver::{Lock, Shape, Turn, runtime};
use crate::ours::Attribute;
use crate::postgres_floor::{Floor, Form};
use crate::race::{Plan, Race};

const POOL_SIZE: usize = 4;

const CREATE: &str = "CREATE TABLE IF NOT EXISTS by_hand (key text PRIMARY KEY, owner bigint NOT NULL, expires timestamptz NOT NULL)";
const ACQUIRE: &str = "INSERT INTO by_hand VALUES ($1, $2, clock_timestamp() + interval '30 s') ON CONFLICT (key) \
                       DO UPDATE SET owner = $2, expires = excluded.expires WHERE by_hand.expires < clock_timestamp()";
const RELEASE: &str = "DELETE FROM by_hand WHERE key = $1 AND owner = $2";

/// Ours flushes a grant to disk but not a plain release, so one rival does just that.
const RELEASE_UNFLUSHED: &str = "DELETE FROM by_hand WHERE key = $1 AND owner = $2 AND set_config('synchronous_commit', 'off', true) = 'off'";

struct LeaseTable {
    pool: Pool,
    release: &'static str,
}

impl LeaseTable {
    async fn connect(url: &str, release: &'static str) -> Self {
        let pool = Pool::builder(Manager::new(url.parse().unwrap(), NoTls))
            .max_size(POOL_SIZE)
            .build()
            .unwrap();
        pool.get().await.unwrap().batch_execute(CREATE).await.unwrap();
        Self { pool, release }
    }

    async fn execute(&self, statement: &str, key: &str, owner: i64) -> u64 {
        let client = self.pool.get().await.unwrap();
        client
            .execute(&client.prepare_cached(statement).await.unwrap(), &[&key, &owner])
            .await
            .unwrap()
    }
}

impl Lock for LeaseTable {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let (key, owner) = (format!("bench:{turn}"), rand::random());
        while self.execute(ACQUIRE, &key, owner).await == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let entered = turn.work();
        assert_eq!(self.execute(self.release, &key, owner).await, 1);
        entered
    }
}

pub(crate) fn run(plan: Plan) -> Result<()> {
    let server = runtime(true).block_on(PostgresServer::start())?;
    let url = &server.url();
    // Once, since clients that make the table at the same time collide.
    runtime(true).block_on(LeaseTable::connect(url, RELEASE));
    let backend = || PostgresBackend::builder(url).pool_size(POOL_SIZE).connect();
    let race = |title, shape| {
        Race::new(title, None)
            .enter("ours", shape, async || Attribute(LockManager::new(backend().await.unwrap())))
            .enter("by hand, release unflushed", shape, async || {
                LeaseTable::connect(url, RELEASE_UNFLUSHED).await
            })
            .enter("by hand, both flushed", shape, async || LeaseTable::connect(url, RELEASE).await)
    };
    race("256 callers, PostgreSQL", Shape::distinct(256)).run(plan);
    let lone = Shape::distinct(1);
    race("1 caller, PostgreSQL", lone)
        .enter("our statements alone", lone, async || Floor::connect(url, Form::Batch).await)
        .enter("statements for one key", lone, async || Floor::connect(url, Form::OneKey).await)
        .run(plan);
    let hot = Shape::one_key();
    Race::new("One key, 4 clients x 8 callers, PostgreSQL", None)
        .enter("ours", hot, async || Attribute(LockManager::new(backend().await.unwrap())))
        .enter("by hand", hot, async || LeaseTable::connect(url, RELEASE_UNFLUSHED).await)
        .run(plan);
    Ok(())
}
