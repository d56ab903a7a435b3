//! Faults of the link between workers and the store.

use anyhow::{Context, Result};
use lock_testkit::Proxy;
use tokio::time::sleep;

use super::target::Target;
use crate::kind::Kind;
use crate::schedule::Step;

pub(super) async fn disturb(step: Step, target: &Target<'_>) -> Result<()> {
    if !target.deployment.shape.is_group() {
        impair(&target.deployment.links(step.seat)[0], step).await;
        return Ok(());
    }
    let link = target.primary()?.proxy().context("the node has no proxy")?;
    impair(link, step).await;
    // Replicas share the link, and would sit on a half-open socket for a minute.
    if step.kind.breaks_link() {
        link.cut();
    }
    Ok(())
}

/// Connections that lost bytes stay half-open afterwards.
async fn impair(link: &Proxy, step: Step) {
    match step.kind {
        Kind::CutLink => link.refuse(),
        Kind::SilenceLink => link.go_silent(),
        Kind::DropReplies => link.drop_replies(),
        _ => link.delay(step.delay),
    }
    sleep(step.length).await;
    link.heal();
}
