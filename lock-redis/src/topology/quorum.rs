//! Asks a cluster's other primaries whether they still take a node for the owner of its slots.
//!
//! A replica is promoted only by a majority of them, and tells them all at once. The node's own
//! view proves nothing: cut off, it serves for the whole of `cluster-node-timeout`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use lock_core::backend::uptime;
use tokio::time::timeout;

use super::slots::SlotMap;
use crate::failure::{Remedy, split_address};
use crate::node::Node;

const PATIENCE: Duration = Duration::from_millis(750);

/// Asks about each primary that is short of replicas or failing. Says whether all had an answer.
pub(super) async fn poll(map: &Arc<SlotMap>) -> bool {
    let in_doubt = |node: &&Arc<Node>| node.needs_word() || node.failures() > 0;
    if !map.is_complete() && map.primaries().iter().any(|node| in_doubt(&node)) {
        let _ = timeout(PATIENCE, map.discover()).await;
    }
    if !map.is_complete() {
        return false;
    }
    let primaries = map.primaries();
    let polls = primaries.iter().filter(in_doubt).map(|node| poll_about(node, &primaries, map));
    timeout(PATIENCE, join_all(polls)).await.is_ok_and(|answers| !answers.contains(&false))
}

async fn poll_about(node: &Arc<Node>, primaries: &[Arc<Node>], map: &Arc<SlotMap>) -> bool {
    let (Some(slot), asked) = (map.slot_of(node), uptime()) else { return false };
    let others = primaries.iter().filter(|other| !Arc::ptr_eq(other, node));
    // Tasks, so that a silent node still times out and reconnects after the others have answered.
    let mut answers: FuturesUnordered<_> = others
        .map(|other| {
            let (other, key) = (Arc::clone(other), map.layout().marker(slot));
            tokio::spawn(async move { other.query::<redis::Value>(redis::Cmd::get(key)).await })
        })
        .collect();
    let mut votes = 1;
    while votes <= primaries.len() / 2 {
        match answers.next().await {
            None => return false,
            Some(Ok(Err(failure))) => match failure.remedy {
                Remedy::Moved(host, port) if split_address(&node.name) == Some((&host, port)) => {
                    votes += 1;
                }
                Remedy::Moved(host, port) => {
                    map.redirect(&host, port, Some(slot));
                    return true;
                }
                _ => {}
            },
            Some(_) => {}
        }
    }
    node.vouch(asked);
    true
}
