//! A worker process: takes locks until its standard input closes.

mod body;
mod calls;
mod heartbeat;
mod shifts;

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use fastrand::Rng;
use lock_core::{LockError, OnLost};
use serde::{Deserialize, Serialize};
use tokio::task::{JoinSet, LocalSet};

use crate::history::{Event, Worker};
use crate::{deployment, fenced, journal};

/// The environment variable that makes this program a worker. It holds the [`Orders`].
pub(crate) const ORDERS: &str = "LOCK_HARNESS_WORKER";

const TASKS: usize = 8;

/// Lapses within the longer faults.
pub(crate) const SHORT_TTL: Duration = Duration::from_secs(1);
/// The least with which a waiter takes a hand-off without asking again.
const HANDOFF_TTL: Duration = Duration::from_secs(3);
/// Outlasts a failover with no renewal, and keeps a leaked lock in sight until the end.
const LONG_TTL: Duration = Duration::from_secs(15);

/// Time for the repeated releases that chase a cancelled acquire.
const LINGER: Duration = Duration::from_millis(600);

#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) worker: Worker,
    pub(crate) seats: u64,
    pub(crate) seed: u64,
    pub(crate) url: String,
    pub(crate) journal: PathBuf,
    pub(crate) fenced_store: PathBuf,
    pub(crate) pause: Duration,
    pub(crate) burst: usize,
    pub(crate) finish_on_lost: bool,
}

/// What a worker's tasks share.
struct Context {
    orders: Orders,
    locks: lock_core::LockManager,
    journal: journal::Writer,
    store: fenced::Client,
    bodies: Cell<u64>,
}

impl Context {
    fn on_lost(&self) -> OnLost {
        if self.orders.finish_on_lost { OnLost::Finish } else { OnLost::Cancel }
    }

    fn note(&self, result: Result<(), LockError>) {
        match result {
            Ok(())
            | Err(LockError::Busy { .. } | LockError::Backend { .. } | LockError::Lost { .. }) => {}
            Err(error) => self.journal.record(&Event::Surprise(error.to_string())),
        }
    }
}

pub(crate) async fn work(orders: &str) -> Result<()> {
    // A frozen worker would not notice its input closing.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let orders: Orders = serde_json::from_str(orders)?;
    let socket = orders.fenced_store.clone();
    let (store, carrier) = fenced::Client::connect(&socket).await?;
    let context = Rc::new(Context {
        locks: deployment::connect(&orders.url).await?,
        journal: journal::Writer::open(&orders.journal)?,
        store,
        bodies: Cell::new(orders.worker.id << 40),
        orders,
    });
    let tasks = LocalSet::new();
    tasks.spawn_local(heartbeat::run(Rc::clone(&context)));
    tokio::select! {
        result = tasks.run_until(take_locks(context)) => result,
        result = carrier => bail!("the fenced store went away: {result:?}"),
    }
}

async fn take_locks(context: Rc<Context>) -> Result<()> {
    let mut random = Rng::with_seed(context.orders.seed);
    let mut tasks = JoinSet::new();
    for _ in 0..TASKS {
        tasks.spawn_local(calls::run(Rc::clone(&context), random.fork()));
    }
    tasks.spawn_local(calls::bursts(Rc::clone(&context), random.fork()));
    tasks.spawn_local(shifts::hold(Rc::clone(&context), random.fork()));
    tasks.spawn_local(shifts::challenge(Rc::clone(&context), random.fork()));

    let (mut input, mut sink) = (tokio::io::stdin(), tokio::io::sink());
    tokio::select! {
        closed = tokio::io::copy(&mut input, &mut sink) => closed?,
        ended = tasks.join_next() => bail!("a task ended: {ended:?}"),
    };
    tasks.shutdown().await;
    context.locks.shutdown().await;
    tokio::time::sleep(LINGER).await;
    Ok(())
}
