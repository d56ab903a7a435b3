//! Holds many locks through several renewals, in a process of its own so that memory can be read.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use lock_core::LockGuard;
use lock_testkit::RedisServer;

use crate::driver::runtime;
use crate::server_stats::ServerStats;

const ORDER: &str = "LOCK_BENCH_HOLD";
const CALLERS: usize = 250;

pub(crate) fn run(locks: usize, ttl_seconds: u64) -> Result<()> {
    eprintln!("{locks} held locks, for {} s ...", ttl_seconds * 3 / 2);
    let child = Command::new(std::env::current_exe()?)
        .env(ORDER, format!("{locks} {ttl_seconds}"))
        .status()?;
    ensure!(child.success(), "the holding process failed");
    Ok(())
}

pub(crate) fn order_for_child() -> Option<String> {
    std::env::var(ORDER).ok()
}

pub(crate) fn run_child(order: &str) -> Result<()> {
    let (count, ttl) = order.split_once(' ').context(ORDER)?;
    runtime(false).block_on(hold(count.parse()?, Duration::from_secs(ttl.parse()?)))
}

fn resident_bytes() -> Result<usize> {
    Ok(memory_stats::memory_stats().context("memory use cannot be read here")?.physical_mem)
}

async fn hold(count: usize, ttl: Duration) -> Result<()> {
    let server = RedisServer::start().await?;
    let (locks, stats) =
        (crate::ours::on_redis(&server.url()).await, ServerStats::of([server.address()]));
    locks.lock("warm").run(|_| tokio::time::sleep(Duration::from_secs(1))).await?;

    let (idle, began) = (resident_bytes()?, Instant::now());
    let callers = (0..CALLERS).map(|caller| {
        let locks = locks.clone();
        tokio::spawn(async move {
            let mut guards: Vec<LockGuard> = Vec::with_capacity(count / CALLERS);
            for n in 0..count / CALLERS {
                guards.push(
                    locks.lock(format!("held:{caller}:{n}")).ttl(ttl).acquire().await.unwrap(),
                );
            }
            guards
        })
    });
    let held = join_all(callers).await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let taking = began.elapsed();

    let before = (stats.calls("pexpire"), stats.calls("eval"), stats.cpu_seconds());
    tokio::time::sleep(ttl * 3 / 2).await;
    let (renewals, scripts) = (stats.calls("pexpire") - before.0, stats.calls("eval") - before.1);
    let cpu = (stats.cpu_seconds() - before.2) * 1e6 / renewals as f64;
    let bytes = resident_bytes()?.saturating_sub(idle) / count;

    let releasers = held.into_iter().map(|guards| {
        tokio::spawn(async {
            let mut lost = 0;
            for guard in guards {
                lost += usize::from(guard.release().await.is_err());
            }
            lost
        })
    });
    let lost: usize = join_all(releasers).await.into_iter().sum::<Result<_, _>>()?;
    println!(
        "\n{count} locks held at ttl {ttl:?}: {lost} lost, taken in {taking:.2?}, {} renewals for each script call, \
         {cpu:.1} µs of Redis CPU for each renewal, {bytes} bytes resident for each lock.",
        renewals / scripts
    );
    Ok(())
}
