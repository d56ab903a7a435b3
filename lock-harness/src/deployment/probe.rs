//! Notes when the servers, or this process with its proxies, were slow for everyone.
//!
//! It asks the servers directly and without the library, so that neither a worker's distance nor a
//! fault of the library can pass for a slow machine.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join, join_all};
use redis::aio::MultiplexedConnection;
use tokio::time::{sleep, timeout};

use super::servers::{Deployment, Servers};
use crate::clock::Time;
use crate::history::Lag;
use crate::run_queue::RunQueue;

const BEAT: Duration = Duration::from_millis(25);
/// After this, a new connection is tried.
const PATIENCE: Duration = Duration::from_secs(1);
/// Waits for the disk as a renewal does, and touches no table.
const COMMIT: &str = "SELECT pg_logical_emit_message(true, 'probe', '')";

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

async fn probe(deployment: &Deployment, lags: &Lags) -> Infallible {
    let nodes = match &deployment.servers {
        Servers::Standalone(server) => {
            return watch(async || Ok(server.connection().await?), ping, lags).await;
        }
        Servers::Postgres(_) | Servers::PostgresPair(_) => return postgres(deployment, lags).await,
        Servers::Pgbouncer(pooler, _) => {
            return join(postgres(deployment, lags), process(pooler.pid(), lags)).await.0;
        }
        Servers::Pair(pair) => vec![pair.primary(), pair.replica()],
        group => group.group_nodes().iter().collect(),
    };
    let watches = nodes.iter().map(|node| watch(async || Ok(node.connection().await?), ping, lags));
    join_all(watches).await[0]
}

async fn ping(connection: &mut MultiplexedConnection) -> Result<()> {
    Ok(redis::cmd("PING").exec_async(connection).await?)
}

async fn postgres(deployment: &Deployment, lags: &Lags) -> Infallible {
    let connect = async || {
        let database = deployment.postgres()?.database().clone();
        Ok(database.connection().await?)
    };
    watch(connect, async |client| Ok(client.batch_execute(COMMIT).await?), lags).await
}

/// Counts all of each beat's lateness, whether the server or this thread was the slow one.
async fn watch<C>(
    connect: impl AsyncFn() -> Result<C>,
    ask: impl AsyncFn(&mut C) -> Result<()>,
    lags: &Lags,
) -> Infallible {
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
async fn process(pid: Option<u32>, lags: &Lags) -> Infallible {
    let mut queue = pid.map(|pid| RunQueue::of(format!("/proc/{pid}")));
    loop {
        sleep(BEAT).await;
        let waited = queue.as_mut().map_or(Duration::ZERO, RunQueue::waited);
        lags.borrow_mut().extend(Lag::if_notable(None, Time::now(), waited));
    }
}
