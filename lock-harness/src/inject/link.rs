//! Faults of the link between workers and the store.

use anyhow::{Context, Result};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::target::Target;
use crate::deployment::Link;
use crate::kind::Kind;
use crate::schedule::Step;

pub(super) async fn disturb(step: Step, target: &Target<'_>) -> Result<()> {
    if !target.deployment.shape.is_group() {
        join_all(target.deployment.links(step.seat).into_iter().map(|it| impair(it, step))).await;
        return Ok(());
    }
    let link = target.deployment.shared_link(target.primary()?).context("the node has no proxy")?;
    impair(link, step).await;
    // Replicas share the link, and would sit on a half-open socket for a minute.
    if step.kind.breaks_link() {
        link.proxy.cut();
    }
    Ok(())
}

/// Connections that lost bytes stay half-open afterwards.
async fn impair(link: Link<'_>, step: Step) {
    match step.kind {
        Kind::CutLink => link.proxy.refuse(),
        Kind::SilenceLink => link.proxy.go_silent(),
        Kind::DropReplies => link.proxy.drop_replies(),
        _ => link.slow_to(step.delay),
    }
    sleep(step.length).await;
    link.heal();
}
