//! Carries out one fault, waits for work to resume, and puts everything right again.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use lock_testkit::{Proxy, RedisCluster};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::clock::Time;
use crate::crew::Crew;
use crate::deployment::Deployment;
use crate::history::Fault;
use crate::schedule::{Kind, Step};

/// Adds the fault to the history, and says whether work resumed.
pub(crate) async fn inject(step: Step, servers: &Deployment, crew: &mut Crew<'_>) -> Result<bool> {
    let Step { kind, seat, tag, .. } = step;
    let primary = match servers {
        Deployment::Sentinel(_) | Deployment::Cluster(_) => Some(servers.primary(tag).await?),
        _ => None,
    };
    let node = || primary.context("this fault needs a group");
    let (worker, began) = (crew.worker(seat), Time::now());
    let (mut victim, mut due) = (None, None);
    match (kind, servers) {
        (Kind::KillWorker, _) => (victim, due) = (Some(worker), Some(crew.replace(seat).await?)),
        (Kind::FreezeWorker, _) => {
            victim = Some(worker);
            crew.signal(seat, Signal::STOP)?;
            sleep(step.length).await;
            crew.signal(seat, Signal::CONT)?;
        }
        (Kind::CutLink | Kind::SilenceLink | Kind::DelayLink | Kind::DropReplies, _) => {
            if let Deployment::Standalone(_, links) | Deployment::Postgres(_, links) = servers {
                victim = Some(worker);
                disturb(&links[seat as usize], step).await;
            } else {
                let link = node()?.proxy().context("the node has no proxy")?;
                disturb(link, step).await;
                // Replicas share the link, and would sit on a half-open socket for a minute.
                if kind != Kind::DelayLink {
                    link.cut();
                }
            }
        }
        (Kind::FlushScripts, _) => {
            let mut connection = servers.connection(tag).await?;
            redis::cmd("SCRIPT").arg("FLUSH").exec_async(&mut connection).await?;
        }
        (Kind::RestartEmpty, Deployment::Standalone(server, _)) => server.restart().await?,
        (Kind::RestartEmpty, _) => node()?.restart().await?,
        (Kind::CrashPrimary, _) => node()?.kill()?,
        (Kind::IsolatePrimary, _) => node()?.cut_off_from_peers()?,
        (Kind::RequestFailover, Deployment::Sentinel(group)) => drop(group.failover().await?),
        (Kind::RequestFailover, Deployment::Cluster(cluster)) => drop(cluster.failover(tag).await?),
        (Kind::Reshard, Deployment::Cluster(cluster)) => reshard(cluster, step).await?,
        (Kind::KillPostgres, Deployment::Postgres(server, _)) => server.restart().await?,
        _ => bail!("{kind} does not suit this deployment"),
    }

    let lasting = matches!(kind, Kind::CrashPrimary | Kind::IsolatePrimary);
    let due = due.unwrap_or_else(Time::now);
    let mut resumed = crew.await_progress(due).await?;
    if lasting {
        // The old primary comes back only once another has taken over.
        servers.settle().await?;
        if kind == Kind::CrashPrimary { node()?.restart().await? } else { node()?.reconnect()? }
    }
    servers.settle().await?;

    // Sentinel does not stop a live primary before it promotes a replica, so the other replica can
    // still confirm writes that the new primary never sees.
    let deposed_alive = matches!(servers, Deployment::Sentinel(_))
        && !lasting
        && Some(servers.primary(tag).await?) != primary;
    let may_forget = kind == Kind::RestartEmpty || deposed_alive;
    if resumed && primary.is_some() && victim.is_none() {
        // The repair is an event too, and the next fault must not meet its wake.
        let repaired = Time::now();
        resumed = crew.await_progress(repaired).await?;
        if !resumed {
            crew.history.surprises.push(format!("no progress after {kind} was over, {repaired:?}"));
        }
    }
    crew.history.faults.push(Fault { kind, victim, began, due, ended: Time::now(), may_forget });
    Ok(resumed)
}

/// Connections that lost bytes stay half-open afterwards.
async fn disturb(link: &Proxy, step: Step) {
    match step.kind {
        Kind::CutLink => link.refuse(),
        Kind::SilenceLink => link.go_silent(),
        Kind::DropReplies => link.drop_replies(),
        _ => link.delay(Duration::from_millis(5 + step.dice % 300)),
    }
    sleep(step.length).await;
    link.heal();
}

/// Moves a hot slot a few keys at a time, so that a lock and its helper keys are apart for a while.
async fn reshard(cluster: &RedisCluster, step: Step) -> Result<()> {
    const STAGES: u32 = 8;
    let owner = cluster.primary_of(step.tag).await?;
    let mut targets = cluster.primaries().await?;
    targets.retain(|&node| node != owner);
    let target = targets[step.dice as usize % targets.len()];
    let transit = cluster.begin_move(RedisCluster::slot_of(step.tag), target).await?;
    for _ in 0..STAGES {
        sleep(step.length / STAGES).await;
        transit.move_keys(4).await?;
    }
    Ok(transit.finish().await?)
}
