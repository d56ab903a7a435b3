//! What each kind of fault does before, during and after its episode.

use std::time::Duration;

use anyhow::{Result, bail};
use lock_testkit::RedisNode;
use rustix::process::Signal;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::target::Target;
use super::{group, link, members, promotion};
use crate::clock::Time;
use crate::crew::Crew;
use crate::deployment::{FILE, Servers};
use crate::kind::Kind;
use crate::leases::SHORT_TTL;
use crate::schedule::Step;

/// From just enough to end the shortest lease, to far beyond every timeout of the servers.
const CLOCK_STEPS: [f64; 5] = [1.0, 5.0, 20.0, 60.0, 3600.0];

/// Does what has to come first, and harms nothing yet.
pub(super) async fn prepare(step: Step, target: &Target<'_>) -> Result<()> {
    if step.kind == Kind::RestartStale {
        target.command("SAVE").await?;
        sleep(step.length).await;
    }
    Ok(())
}

/// Causes the fault, and ends it again if it is of a kind that passes. Says when that was done.
pub(super) async fn strike(
    step: Step,
    target: &Target<'_>,
    crew: &Mutex<&mut Crew<'_>>,
) -> Result<Time> {
    let Step { kind, seat, .. } = step;
    let deployment = target.deployment;
    match (kind, &deployment.servers) {
        (Kind::KillWorker, _) => return crew.lock().await.replace(seat).await,
        (Kind::FreezeWorker, _) => {
            crew.lock().await.signal(seat, Signal::STOP)?;
            sleep(step.length).await;
            crew.lock().await.signal(seat, Signal::CONT)?;
        }
        (Kind::CutLink | Kind::SilenceLink | Kind::DelayLink | Kind::DropReplies, _) => {
            link::disturb(step, target).await?;
        }
        (_, Servers::Etcd(cluster)) => members::strike(step, cluster, target.leader).await?,
        (Kind::FlushScripts, _) => target.command("SCRIPT FLUSH").await?,
        (Kind::FlushAll, _) => target.command("FLUSHALL").await?,
        (Kind::RestartEmpty, Servers::Standalone(server)) => server.restart().await?,
        (Kind::RestartEmpty, _) => target.primary()?.restart().await?,
        (Kind::RestartStale, Servers::Standalone(server)) => server.restart_from_snapshot().await?,
        (Kind::RestartStale, _) => target.primary()?.restart_from_snapshot().await?,
        (Kind::StepClock, _) => {
            deployment.clock.step(CLOCK_STEPS[step.dice as usize % CLOCK_STEPS.len()])?;
        }
        (Kind::KillReplica, Servers::SqlPair(pair)) => pair.standby().kill()?,
        (Kind::KillReplica, _) => target.replica()?.kill()?,
        (Kind::FreezeReplica, _) => target.replica()?.freeze()?,
        (Kind::StopSentinels, _) => {
            // Frozen ones would refuse to fail over for half a minute after their thaw.
            group::sentinels(target)?.iter().try_for_each(RedisNode::kill)?;
            // Progress proves nothing while clients still go by the sentinels' last answer.
            sleep(outage(step)).await;
        }
        (Kind::CrashPrimary, _) => target.primary()?.kill()?,
        (Kind::IsolatePrimary, _) => target.primary()?.cut_off_from_peers()?,
        (Kind::SplitGroup, _) => {
            group::split(step, target)?;
            // Until the other side has a primary, work may still go on at the old one.
            deployment.settle().await?;
        }
        (Kind::RequestFailover, _) => group::request_failover(target).await?,
        (Kind::CrashAndPromote, _) => promotion::crash(step, target).await?,
        (Kind::SplitAndPromote, _) => promotion::split(step, target).await?,
        (Kind::Reshard, _) => group::reshard(step, target).await?,
        (Kind::KillDatabase, _) => deployment.sql_server()?.restart().await?,
        (Kind::DeleteFile, Servers::Sqlite(directory)) => {
            // As `rm locks.db` does, and at times `rm locks.db*`.
            let suffixes = &["", "-shm", "-wal"][..1 + step.dice as usize % 2 * 2];
            for suffix in suffixes {
                drop(std::fs::remove_file(directory.path().join(format!("{FILE}{suffix}"))));
            }
        }
        _ => bail!("{kind} does not suit {}", deployment.shape),
    }
    Ok(Time::now())
}

/// How long a replica or the sentinels stay away at least.
pub(super) fn outage(step: Step) -> Duration {
    SHORT_TTL + 2 * step.length
}

/// Ends a fault that lasts. Says whether it was one.
pub(super) async fn repair(step: Step, target: &Target<'_>) -> Result<bool> {
    let deployment = target.deployment;
    if matches!(step.kind, Kind::SplitGroup | Kind::SplitAndPromote) {
        // Only now does the new primary grant, and the old one must be seen not to.
        sleep(step.length).await;
    }
    if matches!(step.kind, Kind::CrashPrimary | Kind::IsolatePrimary) {
        // The old primary comes back only once another has taken over.
        deployment.settle().await?;
    }
    match (step.kind, &deployment.servers) {
        (Kind::KillReplica, Servers::SqlPair(pair)) => pair.standby().restart().await?,
        (Kind::KillReplica, _) => target.replica()?.restart().await?,
        (Kind::FreezeReplica, _) => target.replica()?.thaw()?,
        (Kind::StopSentinels, _) => {
            for sentinel in group::sentinels(target)? {
                sentinel.restart().await?;
            }
        }
        (Kind::CrashPrimary, _) => target.primary()?.restart().await?,
        (Kind::IsolatePrimary, _) => target.primary()?.reconnect()?,
        (Kind::SplitGroup, _) => group::reunite(step, target)?,
        (Kind::CrashAndPromote | Kind::SplitAndPromote, _) => promotion::rebuild(target).await?,
        (kind, Servers::Etcd(cluster)) if kind.hits_member() => {
            members::repair(step, cluster, target.leader).await?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
