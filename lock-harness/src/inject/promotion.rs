//! The failover of a pair, as an operator or a hosting service carries it out.

use std::time::Duration;

use anyhow::{Result, bail};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::target::Target;
use crate::deployment::Servers;
use crate::retry::insist;
use crate::schedule::Step;

/// How long a seat may go on resolving the name to the old primary.
const NAME_CACHE: Duration = Duration::from_secs(2);

pub(super) async fn crash(step: Step, target: &Target<'_>) -> Result<()> {
    if let Servers::SqlPair(pair) = &target.deployment.servers {
        // On loopback a standby would hardly ever lack a commit.
        pair.replication.delay(step.delay);
        sleep(step.delay).await;
        pair.replication.refuse();
        pair.primary().kill()?;
    } else {
        target.primary()?.kill()?;
    }
    sleep(step.length).await;
    promote_and_repoint(step, target).await
}

/// Cuts replication, and leaves the old primary running with its connections open.
pub(super) async fn split(step: Step, target: &Target<'_>) -> Result<()> {
    // Otherwise the primary takes its replica for attached until a timeout of a minute.
    let primary_notices = !step.dice.is_multiple_of(3);
    match &target.deployment.servers {
        Servers::SqlPair(pair) if primary_notices => pair.replication.refuse(),
        Servers::SqlPair(pair) => pair.replication.go_silent(),
        _ => {
            target.primary()?.cut_off_from_peers()?;
            if primary_notices {
                target.command("CLIENT KILL TYPE replica").await?;
            }
        }
    }
    sleep(2 * step.length).await;
    promote_and_repoint(step, target).await?;
    // Someone has to meet the new primary, also if the others never look the name up again.
    target.deployment.links(step.seat)[0].proxy.cut();
    Ok(())
}

async fn promote_and_repoint(step: Step, target: &Target<'_>) -> Result<()> {
    let deployment = target.deployment;
    match &deployment.servers {
        Servers::Pair(pair) => drop(insist(async || pair.failover().await).await?),
        Servers::SqlPair(pair) => insist(async || pair.promote().await).await?,
        _ => bail!("{} has no name to repoint", deployment.shape),
    }
    let (successor, mut random) = (deployment.servers.entrances()[0], Rng::with_seed(step.dice));
    join_all((0..deployment.seats()).map(|seat| {
        let cached_for = NAME_CACHE.mul_f64(random.f64());
        async move {
            sleep(cached_for).await;
            deployment.links(seat)[0].proxy.set_upstream(successor);
        }
    }))
    .await;
    Ok(())
}

/// Brings the old primary back as its successor's replica.
pub(super) async fn rebuild(target: &Target<'_>) -> Result<()> {
    if let Servers::SqlPair(pair) = &target.deployment.servers {
        return pair.rebuild().await;
    }
    let old = target.primary()?;
    if old.pid().is_none() {
        old.restart().await?;
    }
    old.reconnect()?;
    target.deployment.settle().await
}
