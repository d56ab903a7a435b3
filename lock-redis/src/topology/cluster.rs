//! Redis Cluster's slot map.
//!
//! A call for a node that has been failing goes to a healthy one first. That one redirects it to
//! whoever owns the slot now, so a failover is followed without a timer and stalls no other shard.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::select_ok;
use lock_core::BackendError;
use parking_lot::RwLock;
use redis::{Client, Value};

use crate::address::sibling;
use crate::context::Context;
use crate::failure::Failure;
use crate::layout::{SLOTS, Slot};
use crate::node::Node;

pub(crate) struct Cluster {
    context: Arc<Context>,
    /// Carries the credentials and TLS settings for nodes that are found later.
    template: Client,
    seeds: usize,
    map: RwLock<Map>,
    refreshing: AtomicBool,
}

struct Map {
    /// The seeds, then the nodes that they have named.
    nodes: Vec<Arc<Node>>,
    /// Empty until a server turns out to be part of a cluster.
    owners: Vec<Option<Arc<Node>>>,
    primaries: Vec<Arc<Node>>,
}

impl Cluster {
    pub(super) fn new(seeds: Vec<Client>, context: &Arc<Context>) -> Arc<Self> {
        let template = seeds[0].clone();
        let nodes: Vec<_> = seeds.into_iter().map(|seed| Node::new(seed, context)).collect();
        let (seeds, primaries) = (nodes.len(), nodes.clone());
        let map = RwLock::new(Map { nodes, owners: Vec::new(), primaries });
        Arc::new(Self {
            context: Arc::clone(context),
            template,
            seeds,
            map,
            refreshing: AtomicBool::new(false),
        })
    }

    pub(super) fn node_for(&self, slot: Slot) -> Arc<Node> {
        let map = self.map.read();
        let owner = map.owners.get(usize::from(slot)).and_then(Option::as_ref);
        let healthiest = || map.nodes.iter().min_by_key(|node| node.failures());
        Arc::clone(
            owner
                .filter(|owner| owner.failures() == 0)
                .or_else(healthiest)
                .unwrap_or(&map.nodes[0]),
        )
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        self.map.read().primaries.clone()
    }

    pub(super) fn redirect(
        self: &Arc<Self>,
        from: &Arc<Node>,
        to: &str,
        moved: Option<Slot>,
    ) -> Result<Arc<Node>, BackendError> {
        let (host, port) = split(to).ok_or_else(|| Failure::unreadable(&from.name).error)?;
        let mut map = self.map.write();
        let node = self.node_at(&mut map, from, host, port)?;
        include(&mut map.primaries, &node);
        if let Some(slot) = moved {
            map.owners.resize(SLOTS, None);
            let old = map.owners[usize::from(slot)].replace(Arc::clone(&node));
            let news = old.is_none_or(|old| !Arc::ptr_eq(&old, &node));
            if news && !self.refreshing.swap(true, Ordering::AcqRel) {
                let (refresh, node) = (Refresh(Arc::clone(self)), Arc::clone(&node));
                // Other slots have probably moved too. If this fails, redirects find them.
                tokio::spawn(async move {
                    let _ = refresh.0.read_slots(&node).await;
                    drop(refresh);
                });
            }
        }
        Ok(node)
    }

    /// Reads the slot map from whichever node answers first, if the servers are a cluster.
    pub(super) async fn discover(&self) -> Result<(), Failure> {
        let nodes = self.map.read().nodes.clone();
        let attempts = nodes.iter().map(|node| {
            Box::pin(async move {
                node.check(crate::node::PATIENCE).await?;
                if self.context.sharded.load(Ordering::Relaxed) {
                    // A proxy may hide CLUSTER, and then needs no map.
                    let _ = self.read_slots(node).await;
                }
                Ok(())
            })
        });
        select_ok(attempts).await.map(drop)
    }

    async fn read_slots(&self, source: &Arc<Node>) -> Result<(), Failure> {
        let ranges: Vec<Vec<Value>> = source.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let mut map = self.map.write();
        let mut fresh = Map {
            nodes: map.nodes[..self.seeds].to_vec(),
            owners: vec![None; SLOTS],
            primaries: Vec::new(),
        };
        for range in &ranges {
            let [Value::Int(first), Value::Int(last), shard @ ..] = range.as_slice() else {
                continue;
            };
            for (rank, (host, port)) in shard.iter().map_while(endpoint).enumerate() {
                let node = self.node_at(&mut map, source, &host, port)?;
                include(&mut fresh.nodes, &node);
                if rank == 0 {
                    include(&mut fresh.primaries, &node);
                    let slots =
                        fresh.owners.get_mut(*first as usize..=*last as usize).unwrap_or_default();
                    slots.fill(Some(node));
                }
            }
        }
        if !fresh.primaries.is_empty() {
            *map = fresh;
        }
        Ok(())
    }

    /// An empty host means the host of the node that spoke.
    fn node_at(
        &self,
        map: &mut Map,
        speaker: &Node,
        host: &str,
        port: u16,
    ) -> Result<Arc<Node>, BackendError> {
        let host =
            if host.is_empty() { split(&speaker.name).map_or("", |(host, _)| host) } else { host };
        if let Some(known) = map.nodes.iter().find(|node| split(&node.name) == Some((host, port))) {
            return Ok(Arc::clone(known));
        }
        let node = Node::new(sibling(&self.template, host, port)?, &self.context);
        map.nodes.push(Arc::clone(&node));
        Ok(node)
    }
}

/// Ends a refresh even if its runtime does not let it finish.
struct Refresh(Arc<Cluster>);

impl Drop for Refresh {
    fn drop(&mut self) {
        self.0.refreshing.store(false, Ordering::Release);
    }
}

fn include(nodes: &mut Vec<Arc<Node>>, node: &Arc<Node>) {
    if !nodes.iter().any(|known| Arc::ptr_eq(known, node)) {
        nodes.push(Arc::clone(node));
    }
}

fn split(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

fn endpoint(node: &Value) -> Option<(String, u16)> {
    let [host, port, ..] = node.as_sequence()? else { return None };
    let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
    Some((host.unwrap_or_default(), redis::from_redis_value_ref(port).ok()?))
}
