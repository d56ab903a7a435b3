//! A primary and two replicas, watched by three sentinels.

use std::collections::HashMap;
use std::time::Duration;
use std::{fs, io};

use super::builder::{CONFIG_FILE, RedisGroupBuilder, Role};
use super::node::{self, RedisNode};
use super::replication::{self, PROBE_KEY};
use crate::servers::redis::launch::URL_OPTIONS;
use crate::servers::{port, wait};

const NAME: &str = "locks";
const SENTINELS: usize = 3;
const QUORUM: usize = 2;
/// Sentinel waits four publish periods before it demotes a returning primary.
const HURRY: &str = "SENTINEL DEBUG info-period 500 publish-period 250 ask-period 200";

/// What a sentinel reports about one node.
type Report = HashMap<String, String>;

/// A throw-away Sentinel group: a primary, two replicas and three sentinels.
#[derive(Debug)]
pub struct RedisSentinel {
    nodes: Vec<RedisNode>,
    sentinels: Vec<RedisNode>,
}

impl RedisGroupBuilder<RedisSentinel> {
    /// Starts the group and waits until it has settled.
    ///
    /// # Errors
    ///
    /// If there is no local binary, or a node does not start.
    ///
    /// # Cancel safety
    ///
    /// Safe: what was started is removed.
    pub async fn start(self) -> io::Result<RedisSentinel> {
        port::retry_if_taken(|| self.start_once()).await
    }

    async fn start_once(&self) -> io::Result<RedisSentinel> {
        let data = std::iter::repeat_n(Role::Data, 1 + self.replicas);
        let mut nodes = self.nodes(data.chain([Role::Sentinel; SENTINELS]))?;
        let sentinels = nodes.split_off(1 + self.replicas);
        let group = RedisSentinel { nodes, sentinels };

        node::start_all(&group.nodes).await?;
        let primary = &group.nodes[0];
        for replica in &group.nodes[1..] {
            replication::assign(replica, Some(primary)).await?;
        }
        wait::until("the replicas", || group.check_replication(primary)).await?;
        for sentinel in &group.sentinels {
            let config = group.config(sentinel, self.failure_timeout);
            fs::write(sentinel.scratch.path().join(CONFIG_FILE), config)?;
        }
        node::start_all(&group.sentinels).await?;
        group.settle().await.map(|()| group)
    }
}

impl RedisSentinel {
    /// Starts a group with the default options.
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

    /// Options for a group.
    pub fn builder() -> RedisGroupBuilder<Self> {
        RedisGroupBuilder::new(1, 2)
    }

    /// `redis+sentinel://h1:p1,h2:p2,h3:p3/NAME?restart_grace=0s`.
    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/{NAME}?{URL_OPTIONS}", node::address_list(&self.sentinels))
    }

    /// The name that the sentinels know the primary by.
    pub fn name(&self) -> &str {
        NAME
    }

    /// The three nodes that hold data.
    pub fn nodes(&self) -> &[RedisNode] {
        &self.nodes
    }

    /// The three sentinels.
    pub fn sentinels(&self) -> &[RedisNode] {
        &self.sentinels
    }

    /// The node that all available sentinels name as primary, even if it is down. Call
    /// [`settle`](Self::settle) first to wait for an automatic failover.
    ///
    /// # Errors
    ///
    /// If they do not agree within a minute.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn primary(&self) -> io::Result<&RedisNode> {
        wait::until("the sentinels to agree", || self.agreed_primary()).await
    }

    /// The data nodes other than the [`primary`](Self::primary).
    ///
    /// # Errors
    ///
    /// As for `primary`.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn replicas(&self) -> io::Result<Vec<&RedisNode>> {
        let primary = self.primary().await?;
        Ok(self.nodes.iter().filter(|node| *node != primary).collect())
    }

    /// Has a sentinel promote a replica, and returns it once all sentinels name it. The old
    /// primary may take writes until the group has settled, as in production.
    ///
    /// # Errors
    ///
    /// If no replica is promoted within a minute.
    ///
    /// # Cancel safety
    ///
    /// The failover may still happen.
    pub async fn failover(&self) -> io::Result<&RedisNode> {
        let old = self.primary().await?;
        wait::until("a failover", || async {
            // One sentinel is asked each time, and refuses while its failover is under way.
            if let Some(sentinel) = node::available(&self.sentinels).first()
                && old.is_available()
                && self.named_by(sentinel).await? == old
            {
                sentinel.ask::<()>("SENTINEL FAILOVER", NAME).await?;
            }
            let primary = self.agreed_primary().await?;
            wait::require(primary != old, "no replica has been promoted")?;
            replication::check_is_primary(primary).await.map(|()| primary)
        })
        .await
    }

    /// Silences every link between the nodes of `side` and the other nodes and sentinels. They still reach
    /// each other, and clients reach all. [`RedisNode::reconnect`] on each of them ends it.
    ///
    /// Until then they do not count as available, so [`settle`](Self::settle) looks at the rest.
    ///
    /// # Errors
    ///
    /// In a direct group, or if a node belongs to another group.
    pub fn split(&self, side: &[&RedisNode]) -> io::Result<()> {
        node::split(self.nodes.iter().chain(&self.sentinels), side)
    }

    /// Waits until an available node is primary, the other available nodes acknowledge its
    /// writes, and the sentinels see all that.
    ///
    /// # Errors
    ///
    /// After a minute, naming what is amiss.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn settle(&self) -> io::Result<()> {
        for sentinel in node::available(&self.sentinels) {
            // Redis 6 lacks the command and is merely slower.
            let _ = sentinel.run::<()>(HURRY).await;
        }
        wait::until("the Sentinel group to settle", || async {
            let primary = self.agreed_primary().await?;
            wait::require(primary.is_available(), "the primary is not available")?;
            self.check_replication(primary).await?;
            for sentinel in node::available(&self.sentinels) {
                self.check_view(sentinel).await?;
            }
            Ok(())
        })
        .await
    }

    async fn named_by(&self, sentinel: &RedisNode) -> io::Result<&RedisNode> {
        let (_, port): (String, u16) =
            sentinel.ask("SENTINEL GET-MASTER-ADDR-BY-NAME", NAME).await?;
        node::at_port(&self.nodes, port)
    }

    async fn agreed_primary(&self) -> io::Result<&RedisNode> {
        let mut answers = Vec::new();
        for sentinel in node::available(&self.sentinels) {
            answers.push(self.named_by(sentinel).await?);
        }
        node::unanimous(answers)
    }

    async fn check_replication(&self, primary: &RedisNode) -> io::Result<()> {
        let mut replicas = node::available(&self.nodes);
        replicas.retain(|node| *node != primary);
        replication::check(primary, &replicas, PROBE_KEY).await
    }

    /// Succeeds if `sentinel` finds every other available node healthy.
    async fn check_view(&self, sentinel: &RedisNode) -> io::Result<()> {
        let mut reports: Vec<Report> = sentinel.run("SENTINEL MASTERS").await?;
        for command in ["SENTINEL REPLICAS", "SENTINEL SENTINELS"] {
            reports.extend(sentinel.ask::<Vec<Report>>(command, NAME).await?);
        }
        let others = self.nodes.iter().chain(&self.sentinels);
        for other in others.filter(|other| *other != sentinel && other.is_available()) {
            let port = other.address().port().to_string();
            let report = reports.iter().find(|report| report.get("port") == Some(&port));
            let field = |name| report.and_then(|report| report.get(name)).map(String::as_str);
            // `master_down` is a peer's last opinion of a primary, which may long be replaced.
            let flags = field("flags").map(|flags| flags.trim_end_matches(",master_down"));
            let state = (flags, field("master-link-status"));
            let healthy =
                matches!(state, (Some("master" | "sentinel"), _) | (Some("slave"), Some("ok")));
            wait::require(healthy, format!("{sentinel:?} sees {other:?} as {state:?}"))?;
        }
        Ok(())
    }

    /// Names the other sentinels beforehand, which saves the seconds of discovery.
    fn config(&self, sentinel: &RedisNode, failure_timeout: Duration) -> String {
        let id = |node: &RedisNode| format!("{:040x}", node.address().port());
        let place = |node: &RedisNode| format!("{} {}", node.address().ip(), node.address().port());
        let millis = failure_timeout.as_millis();
        let mut lines = vec![
            format!("myid {}", id(sentinel)),
            format!("announce-ip {}", sentinel.address().ip()),
            format!("announce-port {}", sentinel.address().port()),
            format!("monitor {NAME} {} {QUORUM}", place(&self.nodes[0])),
            format!("down-after-milliseconds {NAME} {millis}"),
            format!("failover-timeout {NAME} {}", millis + 2000),
            format!("parallel-syncs {NAME} {}", self.nodes.len()),
        ];
        let peers = self.sentinels.iter().filter(|peer| *peer != sentinel);
        lines.extend(
            peers.map(|peer| format!("known-sentinel {NAME} {} {}", place(peer), id(peer))),
        );
        lines.iter().map(|line| format!("sentinel {line}\n")).collect()
    }
}
