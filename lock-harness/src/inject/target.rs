//! What the faults of one episode aim at.

use anyhow::{Context, Result};
use lock_testkit::RedisNode;

use crate::deployment::{Deployment, Servers};
use crate::retry::insist;
use crate::schedule::Episode;

/// The nodes are chosen beforehand, since one fault may keep another from asking who is primary.
pub(super) struct Target<'a> {
    pub(super) deployment: &'a Deployment,
    pub(super) tag: &'static str,
    primary: Option<&'a RedisNode>,
    replica: Option<&'a RedisNode>,
    /// The index of etcd's leader.
    pub(super) leader: usize,
}

impl<'a> Target<'a> {
    pub(super) async fn find(episode: &Episode, deployment: &'a Deployment) -> Result<Self> {
        let tag = episode.tag;
        let (primary, replicas) = (deployment.primary(tag).await?, deployment.replicas(tag).await?);
        let replica = fastrand::Rng::with_seed(episode.steps[0].dice).choice(replicas);
        let leader = match &deployment.servers {
            Servers::Etcd(cluster) => cluster.leader().await?,
            _ => 0,
        };
        Ok(Self { deployment, tag, primary, replica, leader })
    }

    pub(super) fn primary(&self) -> Result<&'a RedisNode> {
        self.primary.context("this fault needs a Redis primary with replicas")
    }

    pub(super) fn replica(&self) -> Result<&'a RedisNode> {
        self.replica.context("this fault needs a Redis replica")
    }

    pub(super) async fn has_new_primary(&self) -> Result<bool> {
        Ok(self.deployment.primary(self.tag).await? != self.primary)
    }

    /// Runs a command on whichever Redis is primary, as soon as there is one.
    pub(super) async fn command(&self, words: &str) -> Result<()> {
        let mut command = redis::Cmd::new();
        command.arg(words.split(' ').collect::<Vec<_>>());
        insist(async || {
            Ok(command.exec_async(&mut self.deployment.connection(self.tag).await?).await?)
        })
        .await
    }
}
