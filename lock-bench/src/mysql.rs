//! MySQL, beside a hand-written lease table on an equal pool, and the server's own named locks.

use std::time::{Duration, Instant};

use anyhow::Result;
use lock_core::LockManager;
use lock_mysql::MySqlBackend;
use lock_mysql::mysql_async::prelude::Queryable;
use lock_mysql::mysql_async::{Opts, OptsBuilder, Pool, PoolConstraints, PoolOpts};
use lock_testkit::MySqlServer;

use crate::distance::Distance;
use crate::driver::{Lock, Shape, Turn, runtime};
use crate::ours::Attribute;
use crate::race::{Plan, Race};

const POOL_SIZE: usize = 4;

const CREATE: &str = "CREATE TABLE by_hand (name VARBINARY(255) PRIMARY KEY, owner BIGINT NOT NULL, until DATETIME(6) NOT NULL)";
const ACQUIRE: &str = "INSERT INTO by_hand VALUES (?, ?, UTC_TIMESTAMP(6) + INTERVAL 30 SECOND) ON DUPLICATE KEY UPDATE \
                       owner = IF(until <= UTC_TIMESTAMP(6), ?, owner), \
                       until = IF(until <= UTC_TIMESTAMP(6), UTC_TIMESTAMP(6) + INTERVAL 30 SECOND, until)";
const RELEASE: &str = "UPDATE by_hand SET until = UTC_TIMESTAMP(6) WHERE name = ? AND owner = ?";

fn pool(url: &str) -> Pool {
    let size = PoolConstraints::new(POOL_SIZE, POOL_SIZE).unwrap();
    let options = PoolOpts::new().with_constraints(size).with_reset_connection(false);
    let opts = OptsBuilder::from_opts(Opts::from_url(url).unwrap());
    Pool::new(opts.prefer_socket(false).pool_opts(options))
}

/// A row that is updated for each lock and each unlock, by prepared statements.
struct RowEach(Pool);

impl Lock for RowEach {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let (key, owner) = (&format!("bench:{turn}"), rand::random::<i64>());
        loop {
            let mut connection = self.0.get_conn().await.unwrap();
            connection.exec_drop(ACQUIRE, (key, owner, owner)).await.unwrap();
            if connection.affected_rows() > 0 {
                break;
            }
            drop(connection);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let entered = turn.work();
        self.0.get_conn().await.unwrap().exec_drop(RELEASE, (key, owner)).await.unwrap();
        entered
    }
}

/// Writes nothing, keeps its connection while it holds, and has no lease and no token.
struct GetLock(Pool);

impl Lock for GetLock {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let (key, mut connection) = (&format!("bench:{turn}"), self.0.get_conn().await.unwrap());
        assert_eq!(connection.exec_first("SELECT GET_LOCK(?, 30)", (key,)).await.unwrap(), Some(1));
        let entered = turn.work();
        connection.exec_drop("DO RELEASE_LOCK(?)", (key,)).await.unwrap();
        entered
    }
}

/// The two statements that ours sends for one call, with no library around them.
struct Bare(Pool);

impl Lock for Bare {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        for length in [110, 40] {
            let (entry, cut) = ("ab".repeat(length), "ab".repeat(16));
            let sql = format!(
                "INSERT INTO lock_leases (name, cut, journal) VALUES ('bare:{turn}', x'{cut}', CONCAT(UTC_TIMESTAMP(6), x'{entry}'))
                ON DUPLICATE KEY UPDATE journal = CONCAT(LEFT(journal, 140), VALUES(journal));
                SELECT name, CONCAT_WS('/', UTC_TIMESTAMP(6), @@server_id, @@read_only), journal FROM lock_leases
                WHERE name IN ('bare:{turn}', x'ff736572766572')"
            );
            self.0.get_conn().await.unwrap().query_drop(sql).await.unwrap();
        }
        None
    }
}

pub(crate) fn run(plan: Plan) -> Result<()> {
    let server = runtime(true).block_on(MySqlServer::start())?;
    runtime(true).block_on(server.database().execute(CREATE))?;
    let distance = Distance::to(server.address(), Duration::from_millis(1))?;
    let (near, far) = (&server.url(), &server.database().url_via(distance.address));
    for (title, shape, url) in [
        ("256 callers, MySQL", Shape::recurring(256), near),
        ("256 callers, ever new keys, MySQL", Shape::distinct(256), near),
        ("16 callers, MySQL", Shape::recurring(16), near),
        ("1 caller, MySQL", Shape::recurring(1), near),
        ("256 callers, 1 ms, MySQL", Shape::recurring(256), far),
        ("One key, 4 clients x 8 callers, MySQL", Shape::one_key(), near),
    ] {
        // In clear, as the others are.
        let ours = &format!("{url}?ssl-mode=DISABLED&pool_size={POOL_SIZE}");
        let race = Race::new(title, None)
            .enter("ours", shape, async || {
                Attribute(LockManager::new(MySqlBackend::connect(ours).await.unwrap()))
            })
            .enter("a row each", shape, async || RowEach(pool(url)))
            .enter("GET_LOCK", shape, async || GetLock(pool(url)));
        match shape.callers {
            1 => race.enter("bare", shape, async || Bare(pool(url))).run(plan),
            _ => race.run(plan),
        };
    }
    Ok(())
}
