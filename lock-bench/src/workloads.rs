//! The workloads, each on servers of its own.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use lock_core::{LocalBackend, LockManager};
use lock_redis::RedisBackend;
use lock_testkit::{RedisCluster, RedisNode, RedisReplicaPair, RedisServer};

use crate::distance::Distance;
use crate::driver::{Shape, runtime};
use crate::floor::Floor;
use crate::ours::{self, Attribute, on_redis};
use crate::race::{Plan, Race, Standings};
use crate::rivals::{ByHand, Rslock, Scripted};
use crate::server_stats::ServerStats;
use crate::{compile, etcd, held, layer, lockctl, mysql, postgres, queue, sqlite};

pub(crate) const NAMES: [&str; 32] = [
    "256",
    "4096-at-1ms",
    "16",
    "1",
    "one-key",
    "one-key-far",
    "4096",
    "1024-at-1ms",
    "4096-at-10ms",
    "occasional",
    "other-sizes",
    "far-interfaces",
    "current-thread",
    "long-keys",
    "replicated",
    "cluster",
    "kinds",
    "hot-kinds",
    "jobs",
    "many-keys",
    "memory",
    "queue",
    "layer",
    "lockctl",
    "postgres",
    "mysql",
    "sqlite",
    "etcd",
    "etcd-1",
    "held",
    "held-million",
    "compile",
];

/// Gives the standings of a workload that belongs in the chart.
pub(crate) fn run(name: &str, plan: Plan) -> Result<Option<Standings>> {
    match name {
        "replicated" => replicated(plan)?,
        "cluster" => cluster(plan)?,
        "memory" => {
            let locks = || LockManager::new(LocalBackend::new());
            for (title, current_thread) in
                [("1 caller, local backend", false), ("The same, current-thread runtime", true)]
            {
                let shape = Shape { current_thread, ..Shape::distinct(1) };
                Race::new(title, None)
                    .enter("attribute", shape, async || Attribute(locks()))
                    .enter("builder", shape, async || ours::Builder(locks()))
                    .run(plan);
            }
        }
        "postgres" => postgres::run(plan)?,
        "mysql" => mysql::run(plan)?,
        "etcd" => etcd::run(plan)?,
        "etcd-1" => etcd::run_lone(plan)?,
        "sqlite" => sqlite::run(plan)?,
        "held" => held::run(100_000, 6)?,
        "held-million" => held::run(1_000_000, 30)?,
        "compile" => compile::run(plan)?,
        _ => return on_one_redis(name, plan),
    }
    Ok(None)
}

fn on_one_redis(name: &str, plan: Plan) -> Result<Option<Standings>> {
    let server = runtime(true).block_on(RedisServer::start())?;
    let stats = || Some(ServerStats::of([server.address()]));
    let url = &server.url();
    let versus = |title, shape| with_rivals(Race::new(title, stats()), shape, url).run(plan);
    let afar = |title, shape, millis| -> Result<Standings> {
        let distance = Distance::to(server.address(), Duration::from_millis(millis))?;
        let url = server.url_via(distance.address);
        Ok(with_rivals(Race::new(title, stats()), shape, &url).run(plan))
    };
    let loaded = Shape::distinct(256);
    let contended = Shape::one_key();

    match name {
        "256" => return Ok(Some(versus("256 callers, distinct keys", loaded))),
        "16" => return Ok(Some(versus("16 callers, distinct keys", Shape::distinct(16)))),
        "1" => return Ok(Some(versus("1 caller", Shape::distinct(1)))),
        "one-key" => {
            return Ok(Some(versus("One key, 4 clients x 8 callers, 200 µs body", contended)));
        }
        "one-key-far" => return afar("The same, 2 ms round trip", contended, 2).map(Some),
        "4096-at-1ms" => {
            return afar("4,096 callers, 1 ms round trip", Shape::distinct(4096), 1).map(Some);
        }
        "1024-at-1ms" => drop(afar("1,024 callers, 1 ms round trip", Shape::distinct(1024), 1)?),
        "4096-at-10ms" => drop(afar("4,096 callers, 10 ms round trip", Shape::distinct(4096), 10)?),
        "occasional" => {
            let shape = Shape { pause: Duration::from_millis(100), ..Shape::distinct(100) };
            afar("100 callers who pause, 10 ms round trip", shape, 10)?;
        }
        "other-sizes" => {
            versus("4 callers", Shape::distinct(4));
            versus("64 callers", Shape::distinct(64));
            afar("64 callers, 1 ms round trip", Shape::distinct(64), 1)?;
            afar("20,000 callers, 30 ms round trip", Shape::distinct(20_000), 30)?;
        }
        "far-interfaces" => {
            let distance = Distance::to(server.address(), Duration::from_millis(3))?;
            let (url, shape) = (&server.url_via(distance.address), Shape::distinct(3000));
            Race::new("3,000 callers, 3 ms round trip, by interface", stats())
                .enter("attribute", shape, async || Attribute(on_redis(url).await))
                .enter("released guard", shape, async || ours::ReleasedGuard(on_redis(url).await))
                .enter("dropped guard", shape, async || ours::DroppedGuard(on_redis(url).await))
                .enter("layer", shape, async || layer::Layered::new(on_redis(url).await))
                .enter("rslock", shape, async || Rslock::standalone(url))
                .run(plan);
        }
        "4096" => drop(versus("4,096 callers", Shape::distinct(4096))),
        "current-thread" => {
            versus("256 callers, current-thread runtime", Shape { current_thread: true, ..loaded });
            versus(
                "1 caller, current-thread runtime",
                Shape { current_thread: true, ..Shape::distinct(1) },
            );
        }
        "long-keys" => drop(versus(
            "256 callers, 2,048-byte keys",
            Shape { padding: "k".repeat(2026).leak(), ..loaded },
        )),
        "kinds" => {
            Race::new("256 callers, distinct keys, by interface and kind", stats())
                .enter("attribute", loaded, async || Attribute(on_redis(url).await))
                .enter("released guard", loaded, async || ours::ReleasedGuard(on_redis(url).await))
                .enter("dropped guard", loaded, async || ours::DroppedGuard(on_redis(url).await))
                .enter("shared", loaded, async || ours::Shared(on_redis(url).await))
                .enter("permits", loaded, async || ours::Permits(on_redis(url).await))
                .enter("2 keys", loaded, async || ours::TwoKeys(on_redis(url).await))
                .run(plan);
        }
        "jobs" => crate::jobs::run(url, plan),
        "hot-kinds" => {
            let hot = Shape { one_key: true, ..loaded };
            Race::new("256 callers, one key", stats())
                .enter("shared", hot, async || ours::Shared(on_redis(url).await))
                .enter("100 permits", hot, async || ours::Permits(on_redis(url).await))
                .enter("exclusive", hot, async || Attribute(on_redis(url).await))
                .run(plan);
        }
        "many-keys" => {
            Race::new("1 caller, by keys in the call", stats())
                .enter("1 key", Shape::distinct(1), async || Attribute(on_redis(url).await))
                .enter("2 keys", Shape::distinct(1), async || ours::TwoKeys(on_redis(url).await))
                .enter("1,000 keys", Shape::distinct(1), async || {
                    ours::ThousandKeys(on_redis(url).await)
                })
                .run(plan);
        }
        "queue" => {
            let redis = || RedisBackend::builder(url).connect_lazy().unwrap();
            Race::new("Join, leave, join and hand over", None)
                .enter_with("10 waiters", |length| queue::churn(redis(), 10, length))
                .enter_with("10,000 waiters", |length| queue::churn(redis(), 10_000, length))
                .run(plan);
            Race::new("The same, local backend", None)
                .enter_with("10 waiters", |length| queue::churn(LocalBackend::new(), 10, length))
                .enter_with("10,000 waiters", |length| {
                    queue::churn(LocalBackend::new(), 10_000, length)
                })
                .run(plan);
        }
        "layer" => {
            for (title, shape) in
                [("256 requests at once", loaded), ("1 request at a time", Shape::distinct(1))]
            {
                Race::new(title, stats())
                    .enter("layer", shape, async || layer::Layered::new(on_redis(url).await))
                    .enter("attribute", shape, async || layer::Annotated(on_redis(url).await))
                    .run(plan);
            }
        }
        "lockctl" => {
            let (lockctl, run) = (lockctl::build()?, ["--url", url, "run", "bench", "--", "true"]);
            Race::new("Running `true`", None)
                .enter_with("lockctl run", |length| {
                    lockctl::repeat(Command::new(&lockctl).args(run), length)
                })
                .enter_with("no lock", |length| lockctl::repeat(&mut Command::new("true"), length))
                .run(plan);
        }
        _ => bail!("no workload is named {name}"),
    }
    Ok(None)
}

fn with_rivals<'a>(race: Race<'a>, shape: Shape, url: &'a str) -> Race<'a> {
    let race = race
        .enter("ours", shape, async || Attribute(on_redis(url).await))
        .enter("rslock", shape, async || Rslock::standalone(url))
        .enter("by hand", shape, async || ByHand::connect(url).await);
    if shape.one_key {
        return race;
    }
    race.enter("floor", shape, async move || Floor::connect(url, shape.callers).await)
}

/// Only ours waits for the replica.
fn replicated(plan: Plan) -> Result<()> {
    let pair = runtime(true).block_on(RedisReplicaPair::builder().direct().start())?;
    for (title, callers) in [("256 callers, one replica", 256), ("1 caller, one replica", 1)] {
        let stats = ServerStats::of([pair.primary().address()]);
        with_rivals(Race::new(title, Some(stats)), Shape::distinct(callers), &pair.url()).run(plan);
    }
    Ok(())
}

fn cluster(plan: Plan) -> Result<()> {
    let cluster = runtime(true).block_on(
        RedisCluster::builder().direct().failure_timeout(Duration::from_secs(15)).start(),
    )?;
    let (url, nodes): (String, Vec<String>) =
        (cluster.url(), cluster.nodes().iter().map(RedisNode::url).collect());
    for (title, callers) in [("256 callers, three shards", 256), ("1 caller, three shards", 1)] {
        Race::new(title, Some(ServerStats::of(cluster.nodes().iter().map(RedisNode::address))))
            .enter("ours", Shape::distinct(callers), async || Attribute(on_redis(&url).await))
            .enter("rslock", Shape::distinct(callers), async || Rslock::cluster(nodes.clone()))
            .enter("scripted", Shape::distinct(callers), async || {
                Scripted::plain(nodes.clone()).await
            })
            .enter("scripted, fair and fenced", Shape::distinct(callers), async || {
                Scripted::fair_and_fenced(nodes.clone()).await
            })
            .run(plan);
    }
    Ok(())
}
