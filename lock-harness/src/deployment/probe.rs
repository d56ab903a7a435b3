//! Notes when the servers, or this process with its proxies, were slow for everyone.
//!
//! It asks the servers directly and without the library, so that neither a worker's distance nor a
//! fault of the library can pass for a slow machine.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Error, Result, bail};
use futures_util::future::{join, join_all};
use lock_connect::lock_etcd::rpc::{Connection, Member, Put, Txn};
use lock_testkit::{EtcdCluster, RedisNode};
use mysql_async::prelude::Queryable;
use redis::aio::MultiplexedConnection;
use tokio::time::{sleep, timeout};

use super::servers::{Deployment, Servers};
use super::sql_server::SqlServer;
use crate::clock::Time;
use crate::history::Lag;
use crate::run_queue::RunQueue;

const BEAT: Duration = Duration::from_millis(25);
/// After this, a new connection is tried.
const PATIENCE: Duration = Duration::from_secs(1);
/// Waits for the disk as a renewal does, and touches no table.
const COMMIT: &str = "SELECT pg_logical_emit_message(true, 'probe', '')";
const PROBE_TABLE: &str = "CREATE TABLE IF NOT EXISTS probe (id INT PRIMARY KEY, beats BIGINT)";
const PROBE_WRITE: &str =
    "INSERT INTO probe VALUES (1, 1) ON DUPLICATE KEY UPDATE beats = beats + 1";

type Lags = RefCell<Vec<Lag>>;

/// Probes for as long as `work` takes.
pub(crate) async fn probed<T>(
    deployment: &Deployment,
    work: impl Future<Output = T>,
) -> (T, Vec<Lag>) {
    let lags = Lags::default();
    let outcome = tokio::select! {
        outcome = work => outcome,
        never = probe(deployment, &lags) => match never {},
    };
    (outcome, lags.take())
}

async fn probe(deployment: &Deployment, lags: &Lags) -> ! {
    match &deployment.servers {
        Servers::Standalone(server) => {
            watch(async || Ok(server.connection().await?), ping, lags).await
        }
        Servers::Sql(_) | Servers::SqlPair(_) => sql(deployment, lags).await,
        Servers::Sqlite(directory) => disk(directory.path(), lags).await,
        Servers::Pgbouncer(pooler, _) => {
            join(sql(deployment, lags), process(pooler.pid(), lags)).await.0
        }
        Servers::Etcd(cluster) => etcd(cluster, lags).await,
        Servers::Pair(pair) => redis_nodes([pair.primary(), pair.replica()], lags).await,
        group => redis_nodes(group.group_nodes(), lags).await,
    }
}

async fn redis_nodes(nodes: impl IntoIterator<Item = &RedisNode>, lags: &Lags) -> ! {
    let each = |node| watch(async move || Ok(RedisNode::connection(node).await?), ping, lags);
    join_all(nodes.into_iter().map(each)).await[0]
}

async fn ping(connection: &mut MultiplexedConnection) -> Result<()> {
    Ok(redis::cmd("PING").exec_async(connection).await?)
}

async fn sql(deployment: &Deployment, lags: &Lags) -> ! {
    let postgres = async || match &*deployment.sql_server()? {
        SqlServer::Postgres(server) => Ok(server.database().connection().await?),
        SqlServer::MySql(_) => bail!("it is MySQL"),
    };
    let mysql = async || match &*deployment.sql_server()? {
        SqlServer::MySql(server) => {
            let mut connection = server.database().connection().await?;
            Ok(connection.query_drop(PROBE_TABLE).await.map(|()| connection)?)
        }
        SqlServer::Postgres(_) => bail!("it is PostgreSQL"),
    };
    if deployment.sql_server().is_ok_and(|server| matches!(*server, SqlServer::MySql(_))) {
        watch(mysql, async |client| Ok(client.query_drop(PROBE_WRITE).await?), lags).await
    } else {
        watch(postgres, async |client| Ok(client.batch_execute(COMMIT).await?), lags).await
    }
}

/// Writes through each member, with the library's transport but none of its logic.
async fn etcd(cluster: &EtcdCluster, lags: &Lags) -> ! {
    let put = Put { key: "probe".into(), ..Put::default() };
    let write = Txn { success: vec![put.into()], ..Txn::default() };
    let watches = cluster.members().iter().map(async |member| {
        let (host, port) = (member.address().ip().to_string(), member.address().port());
        let member = Member { host, port };
        let connect = async || Connection::open(&member, None).await.map_err(Error::from_boxed);
        watch(connect, async |it| Ok(it.call(write.clone(), None).await.map(drop)?), lags).await
    });
    join_all(watches).await[0]
}

/// Waits for the disk, as a checkpoint does.
async fn disk(directory: &Path, lags: &Lags) -> ! {
    let flush = async |file: &mut File| Ok(file.write_at(b"probe", 0).and(file.sync_data())?);
    watch(async || Ok(File::create(directory.join("probe"))?), flush, lags).await
}

/// Counts all of each beat's lateness, whether the server or this thread was the slow one.
async fn watch<C>(
    connect: impl AsyncFn() -> Result<C>,
    ask: impl AsyncFn(&mut C) -> Result<()>,
    lags: &Lags,
) -> ! {
    let mut kept = None;
    loop {
        let due = Time::now() + BEAT;
        sleep(BEAT).await;
        let attempt = timeout(PATIENCE, async {
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => connect().await.ok()?,
            };
            ask(&mut connection).await.ok().map(|()| connection)
        });
        kept = attempt.await.ok().flatten();
        let now = Time::now();
        lags.borrow_mut().extend(Lag::if_notable(None, now, now - due));
    }
}

/// For a process with one thread that the other probes pass by.
async fn process(pid: Option<u32>, lags: &Lags) -> ! {
    let mut queue = pid.map(|pid| RunQueue::of(format!("/proc/{pid}")));
    loop {
        sleep(BEAT).await;
        let waited = queue.as_mut().map_or(Duration::ZERO, RunQueue::waited);
        lags.borrow_mut().extend(Lag::if_notable(None, Time::now(), waited));
    }
}
