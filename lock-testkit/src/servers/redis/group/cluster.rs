//! A Redis Cluster.

use std::io;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::builder::{RedisGroupBuilder, Role};
use super::cluster_view::{self, Member};
use super::node::{self, RedisNode};
use super::replication::{self, PROBE_KEY};
use crate::servers::redis::launch::URL_OPTIONS;
use crate::servers::{port, wait};

const SLOTS: u16 = 16_384;
/// Redis abandons a requested failover after this long.
const MANUAL_FAILOVER_TIMEOUT: Duration = Duration::from_secs(5);

/// A throw-away cluster: three shards with no replicas, unless the builder says otherwise.
///
/// The other shards keep serving while one is down (`cluster-require-full-coverage no`).
#[derive(Debug)]
pub struct RedisCluster {
    nodes: Vec<RedisNode>,
}

impl RedisGroupBuilder<RedisCluster> {
    /// The number of primaries, which share the slots evenly.
    pub fn shards(mut self, shards: usize) -> Self {
        self.shards = shards;
        self
    }

    /// The number of replicas of each primary.
    pub fn replicas(mut self, replicas: usize) -> Self {
        self.replicas = replicas;
        self
    }

    /// Starts the cluster and waits until it has settled. Redis makes that take two seconds.
    ///
    /// # Errors
    ///
    /// If there is no shard or no local binary, or a node does not start.
    ///
    /// # Cancel safety
    ///
    /// Safe: what was started is removed.
    pub async fn start(self) -> io::Result<RedisCluster> {
        wait::require(self.shards > 0, "a cluster needs at least one shard")?;
        port::retry_if_taken(|| self.start_once()).await
    }

    async fn start_once(&self) -> io::Result<RedisCluster> {
        let count = self.shards.saturating_mul(self.replicas.saturating_add(1));
        let nodes = self.nodes(std::iter::repeat_n(Role::ClusterMember, count))?;
        node::start_all(&nodes).await?;
        let (primaries, replicas) = nodes.split_at(self.shards);
        let first_slot = |shard: usize| shard * usize::from(SLOTS) / self.shards;
        for (shard, primary) in primaries.iter().enumerate() {
            let slots: Vec<usize> = (first_slot(shard)..first_slot(shard + 1)).collect();
            primary.ask::<()>("CLUSTER ADDSLOTS", slots).await?;
        }
        for (index, member) in nodes.iter().enumerate() {
            member.ask::<()>("CLUSTER SET-CONFIG-EPOCH", index + 1).await?;
            for peer in &nodes[..index] {
                let bus = peer.bus.as_ref().map(|bus| bus.announced().port());
                let place = (peer.address().ip().to_string(), peer.address().port(), bus);
                member.ask::<()>("CLUSTER MEET", place).await?;
            }
        }
        for (index, replica) in replicas.iter().enumerate() {
            let id: String = primaries[index % self.shards].run("CLUSTER MYID").await?;
            wait::until("the nodes to meet", || replica.ask::<()>("CLUSTER REPLICATE", &id))
                .await?;
        }
        let cluster = RedisCluster { nodes };
        cluster.settle().await.map(|()| cluster)
    }
}

impl RedisCluster {
    /// Starts three shards with no replicas.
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

    /// Starts one node that owns every slot. At `nodes()[0].url()` it looks standalone but
    /// answers CROSSSLOT, like a managed cluster behind a proxy.
    ///
    /// # Errors
    ///
    /// As for [`start`](Self::start).
    ///
    /// # Cancel safety
    ///
    /// Safe: what was started is removed.
    pub async fn single_node() -> io::Result<Self> {
        Self::builder().shards(1).start().await
    }

    /// Options for a cluster.
    pub fn builder() -> RedisGroupBuilder<Self> {
        RedisGroupBuilder::new(3, 0)
    }

    /// `redis+cluster://h1:p1,h2:p2?restart_grace=0s`, naming every node.
    pub fn url(&self) -> String {
        format!("redis+cluster://{}?{URL_OPTIONS}", node::address_list(&self.nodes))
    }

    /// Every node. The first primaries come first, in slot order.
    pub fn nodes(&self) -> &[RedisNode] {
        &self.nodes
    }

    /// The slot of a Redis key, honouring its hash tag.
    pub fn slot_of(key: &str) -> u16 {
        let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
        let hashed = tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty()).unwrap_or(key);
        crc::Crc::<u16>::new(&crc::CRC_16_XMODEM).checksum(hashed.as_bytes()) % SLOTS
    }

    /// The node that all available nodes name as the owner of a Redis key, even if it is down.
    /// Call [`settle`](Self::settle) first to wait for an automatic failover.
    ///
    /// # Errors
    ///
    /// If they do not agree within a minute.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn primary_of(&self, key: &str) -> io::Result<&RedisNode> {
        self.primary_of_slot(Self::slot_of(key)).await
    }

    /// Like [`primary_of`](Self::primary_of), for a slot.
    ///
    /// # Errors
    ///
    /// If there is no such slot, or the nodes do not agree within a minute.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn primary_of_slot(&self, slot: u16) -> io::Result<&RedisNode> {
        wait::require(slot < SLOTS, format!("slot {slot} is not below {SLOTS}"))?;
        wait::until("the nodes to agree", || self.agreed_owner(slot)).await
    }

    /// The nodes that own slots.
    ///
    /// # Errors
    ///
    /// If the nodes do not agree within a minute.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn primaries(&self) -> io::Result<Vec<&RedisNode>> {
        let layout = wait::until("the nodes to agree", || self.agreed_layout()).await?;
        Ok(self.nodes_where(&layout, |member| !member.slots.is_empty()))
    }

    /// The available replicas of the shard that holds a Redis key.
    ///
    /// # Errors
    ///
    /// If the nodes do not agree within a minute.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn replicas_of(&self, key: &str) -> io::Result<Vec<&RedisNode>> {
        let layout = wait::until("the nodes to agree", || self.agreed_layout()).await?;
        Ok(self.replicas_in(&layout, owner(&layout, Self::slot_of(key))?))
    }

    /// Promotes a replica of the shard that holds a Redis key, and returns it once all available
    /// nodes name it. If the primary is not available, waits for the automatic failover.
    ///
    /// # Errors
    ///
    /// If the shard has no available replica, or none is promoted within a minute.
    ///
    /// # Cancel safety
    ///
    /// The failover may still happen.
    pub async fn failover(&self, key: &str) -> io::Result<&RedisNode> {
        let old = self.primary_of(key).await?;
        let heir = self.replicas_of(key).await?.pop();
        let heir = heir.ok_or_else(|| io::Error::other("the shard has no available replica"))?;
        if old.is_available() {
            self.settle().await?;
        }
        // Peers withhold their votes soon after another failover, so a request can lapse.
        let asked: Mutex<Option<Instant>> = Mutex::new(None);
        wait::until("a failover", || async {
            let mut asked = asked.lock().await;
            if old.is_available()
                && asked.is_none_or(|at| at.elapsed() > MANUAL_FAILOVER_TIMEOUT)
                && replication::check_is_primary(heir).await.is_err()
            {
                heir.run::<()>("CLUSTER FAILOVER").await?;
                *asked = Some(Instant::now());
            }
            let primary = self.agreed_owner(Self::slot_of(key)).await?;
            wait::require(primary != old, "no replica has been promoted").map(|()| primary)
        })
        .await
    }

    /// Silences every link between the nodes of `side` and the other nodes. They still reach
    /// each other, and clients reach all. [`RedisNode::reconnect`] on each of them ends it.
    ///
    /// Until then they do not count as available, so [`settle`](Self::settle) looks at the rest.
    ///
    /// # Errors
    ///
    /// In a direct group, or if a node belongs to another group.
    pub fn split(&self, side: &[&RedisNode]) -> io::Result<()> {
        node::split(self.nodes.iter(), side)
    }

    /// Waits until the available nodes agree on the layout and serve, every shard with an
    /// available node has an available primary, and available replicas acknowledge writes.
    ///
    /// # Errors
    ///
    /// After a minute, naming what is amiss.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn settle(&self) -> io::Result<()> {
        wait::until("the cluster to settle", || async {
            let layout = self.agreed_layout().await?;
            for viewer in node::available(&self.nodes) {
                self.check_view(viewer).await?;
            }
            for shard in layout.iter().filter(|member| !member.slots.is_empty()) {
                self.check_shard(&layout, shard).await?;
            }
            Ok(())
        })
        .await
    }

    async fn check_view(&self, viewer: &RedisNode) -> io::Result<()> {
        let view = cluster_view::read(viewer).await?;
        wait::require(view.len() == self.nodes.len(), "the nodes have not all met")?;
        let mut suspects = self.nodes_where(&view, |member| member.suspected);
        suspects.retain(|node| node.is_available());
        wait::require(suspects.is_empty(), format!("{viewer:?} suspects {suspects:?}"))?;
        let info: String = viewer.run("CLUSTER INFO").await?;
        wait::require(info.contains("cluster_state:ok"), format!("{viewer:?} does not serve"))
    }

    async fn check_shard(&self, layout: &[Member], shard: &Member) -> io::Result<()> {
        let primary = node::at_port(&self.nodes, shard.port)?;
        let replicas = self.replicas_in(layout, shard);
        if !primary.is_available() {
            return wait::require(replicas.is_empty(), format!("{primary:?} is not replaced yet"));
        }
        let mut keys = (0u64..).map(|number| format!("{PROBE_KEY}:{number}"));
        let key = keys.find(|key| shard.owns(Self::slot_of(key))).unwrap_or_default();
        replication::check(primary, &replicas, &key).await
    }

    pub(super) async fn agreed_owner(&self, slot: u16) -> io::Result<&RedisNode> {
        node::at_port(&self.nodes, owner(&self.agreed_layout().await?, slot)?.port)
    }

    /// Roles and slots as every available node sees them, whatever each one suspects.
    async fn agreed_layout(&self) -> io::Result<Vec<Member>> {
        let mut views = Vec::new();
        for viewer in node::available(&self.nodes) {
            let mut view = cluster_view::read(viewer).await?;
            for member in &mut view {
                member.suspected = false;
                // Only a node itself tells others whom it follows, so views of an absent one can
                // differ for good.
                if !node::at_port(&self.nodes, member.port)?.is_available() {
                    member.primary = None;
                }
            }
            views.push(view);
        }
        node::unanimous(views)
    }

    fn replicas_in(&self, layout: &[Member], shard: &Member) -> Vec<&RedisNode> {
        self.nodes_where(layout, |member| member.primary.as_ref() == Some(&shard.id))
    }

    fn nodes_where(&self, view: &[Member], test: impl Fn(&Member) -> bool) -> Vec<&RedisNode> {
        let passes = |node: &&RedisNode| {
            view.iter().any(|member| member.port == node.address().port() && test(member))
        };
        self.nodes.iter().filter(passes).collect()
    }
}

fn owner(layout: &[Member], slot: u16) -> io::Result<&Member> {
    let owner = layout.iter().find(|member| member.owns(slot));
    owner.ok_or_else(|| io::Error::other(format!("slot {slot} has no owner")))
}
