//! A primary and one replica, with nothing that fails over by itself.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::builder::{RedisGroupBuilder, Role};
use super::node::{self, RedisNode};
use super::replication::{self, PROBE_KEY};
use crate::servers::{port, wait};

/// A throw-away primary with one replica.
#[derive(Debug)]
pub struct RedisReplicaPair {
    nodes: Vec<RedisNode>,
    primary: AtomicUsize,
}

impl RedisGroupBuilder<RedisReplicaPair> {
    /// Starts both nodes and waits until the replica acknowledges writes.
    ///
    /// # Errors
    ///
    /// If there is no local binary, or a node does not start.
    ///
    /// # Cancel safety
    ///
    /// Safe: what was started is removed.
    pub async fn start(self) -> io::Result<RedisReplicaPair> {
        port::retry_if_taken(|| async {
            let nodes = self.nodes([Role::Data; 2].into_iter())?;
            node::start_all(&nodes).await?;
            let pair = RedisReplicaPair { nodes, primary: AtomicUsize::new(0) };
            pair.settle().await.map(|()| pair)
        })
        .await
    }
}

impl RedisReplicaPair {
    /// Starts a pair with the default options.
    ///
    /// # Errors
    ///
    /// If there is no local binary, or a node does not start.
    ///
    /// # Cancel safety
    ///
    /// Safe: what was started is removed.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Options for a pair.
    pub fn builder() -> RedisGroupBuilder<Self> {
        RedisGroupBuilder::new(1, 1)
    }

    /// The URL of the present primary.
    pub fn url(&self) -> String {
        self.primary().url()
    }

    /// Both nodes.
    pub fn nodes(&self) -> &[RedisNode] {
        &self.nodes
    }

    /// The present primary.
    pub fn primary(&self) -> &RedisNode {
        &self.nodes[self.primary.load(Ordering::SeqCst)]
    }

    /// The other node.
    pub fn replica(&self) -> &RedisNode {
        &self.nodes[1 - self.primary.load(Ordering::SeqCst)]
    }

    /// Promotes the replica and returns it. The old primary is demoted now if it is available,
    /// and otherwise by a later [`settle`](Self::settle).
    ///
    /// # Errors
    ///
    /// If the replica does not answer.
    ///
    /// # Cancel safety
    ///
    /// Both nodes may be left as primaries; call this again.
    pub async fn failover(&self) -> io::Result<&RedisNode> {
        replication::assign(self.replica(), None).await?;
        self.primary.fetch_xor(1, Ordering::SeqCst);
        if self.replica().is_available() {
            replication::assign(self.replica(), Some(self.primary())).await?;
        }
        Ok(self.primary())
    }

    /// If both nodes are available, waits until the replica follows and acknowledges writes.
    ///
    /// # Errors
    ///
    /// After a minute, naming what is amiss.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn settle(&self) -> io::Result<()> {
        if !self.nodes.iter().all(RedisNode::is_available) {
            return Ok(());
        }
        let replicas = [self.replica()];
        replication::assign(self.replica(), Some(self.primary())).await?;
        wait::until("the replica", || replication::check(self.primary(), &replicas, PROBE_KEY))
            .await
    }
}
