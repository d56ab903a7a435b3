//! A worker process: takes locks until its standard input closes.

mod body;
mod call;
mod calls;
mod context;
mod duties;
mod heartbeat;
mod jobs;
mod shifts;
mod styles;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use fastrand::Rng;
use tokio::task::{JoinSet, LocalSet};

use self::context::Context;
use crate::connect::connect;
use crate::orders::Orders;
use crate::{fenced, journal, keys};

const TASKS: usize = 8;

/// Time for the repeated releases that chase a cancelled acquire.
const LINGER: Duration = Duration::from_millis(600);
/// Each of them waits for its answer.
const LINGER_ROUND_TRIPS: u32 = 4;

pub(crate) async fn work(orders: &str) -> Result<()> {
    // A frozen worker would not notice its input closing.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let orders: Orders = serde_json::from_str(orders)?;
    let socket = orders.fenced_store.clone();
    let (store, carrier) = fenced::Client::connect(&socket).await?;
    let context = Rc::new(Context {
        locks: connect(&orders.url).await?,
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
    for _ in 0..calls::burst_tasks(context.orders.round_trip) {
        tasks.spawn_local(calls::bursts(Rc::clone(&context), random.fork()));
    }
    for key in keys::hot() {
        tasks.spawn_local(calls::queue_up(Rc::clone(&context), key, random.fork()));
    }
    tasks.spawn_local(duties::jobs(Rc::clone(&context), random.fork()));
    tasks.spawn_local(duties::periodic(Rc::clone(&context), random.fork()));
    tasks.spawn_local(duties::lead(Rc::clone(&context), random.fork()));
    tasks.spawn_local(shifts::hold(Rc::clone(&context), random.fork()));
    tasks.spawn_local(shifts::challenge(Rc::clone(&context), random.fork()));

    let (mut input, mut sink) = (tokio::io::stdin(), tokio::io::sink());
    tokio::select! {
        closed = tokio::io::copy(&mut input, &mut sink) => closed?,
        ended = tasks.join_next() => bail!("a task ended: {ended:?}"),
    };
    tasks.shutdown().await;
    context.locks.shutdown().await;
    tokio::time::sleep(LINGER + context.orders.round_trip * LINGER_ROUND_TRIPS).await;
    Ok(())
}
