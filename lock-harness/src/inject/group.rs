//! Faults that only a Sentinel group or a cluster can have.

use anyhow::{Result, bail};
use lock_testkit::{RedisCluster, RedisNode};
use tokio::time::sleep;

use super::target::Target;
use crate::deployment::{Link, Servers};
use crate::retry::insist;
use crate::schedule::Step;

pub(super) fn sentinels<'a>(target: &Target<'a>) -> Result<&'a [RedisNode]> {
    match &target.deployment.servers {
        Servers::Sentinel(group) => Ok(group.sentinels()),
        _ => bail!("{} has no sentinels", target.deployment.shape),
    }
}

pub(super) async fn request_failover(target: &Target<'_>) -> Result<()> {
    match &target.deployment.servers {
        Servers::Sentinel(group) => group.failover().await?,
        Servers::Cluster(cluster) => insist(async || cluster.failover(target.tag).await).await?,
        _ => bail!("{} cannot be asked to fail over", target.deployment.shape),
    };
    Ok(())
}

/// Parts the primary and one replica from the other nodes, and one seat from any sentinels.
pub(super) fn split(step: Step, target: &Target<'_>) -> Result<()> {
    let side = [target.primary()?, target.replica()?];
    match &target.deployment.servers {
        Servers::Sentinel(group) => group.split(&side)?,
        Servers::Cluster(cluster) => cluster.split(&side)?,
        _ => bail!("{} cannot be split", target.deployment.shape),
    }
    target.deployment.links(step.seat).iter().for_each(|link| link.proxy.go_silent());
    Ok(())
}

pub(super) fn reunite(step: Step, target: &Target<'_>) -> Result<()> {
    target.deployment.links(step.seat).into_iter().for_each(Link::heal);
    target.primary()?.reconnect()?;
    Ok(target.replica()?.reconnect()?)
}

/// Moves a hot slot a few keys at a time, so that a lock and its helper keys are apart for a while.
pub(super) async fn reshard(step: Step, target: &Target<'_>) -> Result<()> {
    const STAGES: u32 = 8;
    let Servers::Cluster(cluster) = &target.deployment.servers else {
        bail!("{} has no slots", target.deployment.shape);
    };
    let (owner, mut heirs) = (target.primary()?, cluster.primaries().await?);
    heirs.retain(|&node| node != owner);
    let heir = heirs[step.dice as usize % heirs.len()];
    let transit = cluster.begin_move(RedisCluster::slot_of(target.tag), heir).await?;
    for _ in 0..STAGES {
        sleep(step.length / STAGES).await;
        transit.move_keys(4).await?;
    }
    Ok(transit.finish().await?)
}
