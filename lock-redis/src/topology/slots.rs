//! Which node owns each slot. A lone server owns them all.
//!
//! A call for a node that has been failing goes to a healthy one first. That one redirects it to
//! whoever owns the slot now, so a failover is followed without a timer and stalls no other shard.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::Value;

use crate::address::Endpoint;
use crate::failure::{Failure, host_named_by, split_address};
use crate::format::layout::{Layout, SLOTS, Slot};
use crate::node::{Context, Node};
use crate::safety::Arbiter;

pub(super) struct SlotMap {
    context: Arc<Context>,
    /// Carries the credentials and TLS settings for nodes that are found later.
    template: Endpoint,
    seeds: usize,
    /// Replaced whole, so that every call can read it without writing to shared memory.
    map: ArcSwap<Map>,
    /// The first seed, and whether the map has no other node. A call then skips the map.
    first: Arc<Node>,
    is_lone: AtomicBool,
    editing: Mutex<()>,
    refreshing: AtomicBool,
}

#[derive(Clone)]
struct Map {
    /// The seeds, then the nodes that they have named.
    nodes: Vec<Arc<Node>>,
    /// Each slot's index into `nodes`. Empty until a server turns out to be part of a cluster.
    owners: Vec<Option<u16>>,
    primaries: BTreeSet<u16>,
    /// Whether the cluster itself has listed the primaries.
    complete: bool,
}

impl Map {
    fn owner(&self, slot: Slot) -> Option<&Arc<Node>> {
        Some(&self.nodes[usize::from((*self.owners.get(usize::from(slot))?)?)])
    }

    fn index_of(&self, host: &str, port: u16) -> Option<usize> {
        self.nodes.iter().position(|node| split_address(&node.name) == Some((host, port)))
    }
}

impl SlotMap {
    pub(super) fn new(seeds: Vec<Endpoint>, context: &Arc<Context>) -> Arc<Self> {
        let template = seeds[0].clone();
        let nodes: Vec<_> =
            seeds.into_iter().map(|seed| Node::new(seed, Arbiter::Address, context)).collect();
        Arc::new(Self {
            context: Arc::clone(context),
            template,
            seeds: nodes.len(),
            first: Arc::clone(&nodes[0]),
            is_lone: AtomicBool::new(nodes.len() == 1),
            map: ArcSwap::from_pointee(Map {
                primaries: (0..).take(nodes.len()).collect(),
                nodes,
                owners: Vec::new(),
                complete: false,
            }),
            editing: Mutex::new(()),
            refreshing: AtomicBool::new(false),
        })
    }

    /// Lends the node that a call for `slot` goes to.
    pub(super) fn with_node<T>(&self, slot: Slot, send: impl FnOnce(&Arc<Node>) -> T) -> T {
        if self.is_lone.load(Ordering::Relaxed) {
            return send(&self.first);
        }
        let map = self.map.load();
        let healthiest = || map.nodes.iter().min_by_key(|node| node.failures());
        let owner = map.owner(slot).filter(|owner| owner.failures() == 0);
        send(owner.or_else(healthiest).unwrap_or(&map.nodes[0]))
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        let map = self.map.load();
        map.primaries.iter().map(|&index| Arc::clone(&map.nodes[usize::from(index)])).collect()
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.map.load().nodes.iter().any(|node| node.is_clustered())
    }

    pub(super) fn is_complete(&self) -> bool {
        self.map.load().complete
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.context.layout
    }

    /// A slot that `node` owns, and that locks can be in.
    pub(super) fn slot_of(&self, node: &Arc<Node>) -> Option<Slot> {
        let map = self.map.load();
        let owns = |&slot: &Slot| map.owner(slot).is_some_and(|owner| Arc::ptr_eq(owner, node));
        match self.layout().fixed_slot() {
            Some(slot) => Some(slot).filter(owns),
            None => (0..SLOTS as Slot).rfind(owns),
        }
    }

    pub(super) fn redirect(
        self: &Arc<Self>,
        host: &str,
        port: u16,
        moved: Option<Slot>,
    ) -> Arc<Node> {
        let _editing = self.editing.lock();
        let old = self.map.load_full();
        let mut map = Map::clone(&old);
        let index = self.include(&mut map, &old, host, port);
        let node = Arc::clone(&map.nodes[usize::from(index)]);
        map.primaries.insert(index);
        if let Some(slot) = moved {
            map.owners.resize(SLOTS, None);
            let news = map.owners[usize::from(slot)].replace(index) != Some(index);
            if news && !self.refreshing.swap(true, Ordering::AcqRel) {
                let (refresh, node) = (Refresh(Arc::clone(self)), Arc::clone(&node));
                // Other slots have probably moved too. If this fails, redirects find them.
                tokio::spawn(async move {
                    let _ = refresh.0.read_slots(&node).await;
                    drop(refresh);
                });
            }
        }
        self.replace(map);
        node
    }

    /// Reads the slot map from whichever node answers first, if the servers are a cluster.
    pub(super) async fn discover(&self) -> Result<(), Failure> {
        let map = self.map.load_full();
        let attempts = map.nodes.iter().map(|node| {
            Box::pin(async move {
                node.look().await?;
                if self.context.sharded.load(Ordering::Relaxed) {
                    // A proxy may hide CLUSTER, and then needs no map.
                    let _ = self.read_slots(node).await;
                }
                Ok(())
            })
        });
        select_ok(attempts).await.map(drop)
    }

    async fn read_slots(&self, source: &Node) -> Result<(), Failure> {
        let ranges: Vec<Vec<Value>> =
            source.query(redis::cmd("CLUSTER").arg("SLOTS").take()).await?;
        let _editing = self.editing.lock();
        let old = self.map.load_full();
        let seeds = old.nodes[..self.seeds].to_vec();
        let mut map = Map {
            nodes: seeds,
            owners: vec![None; SLOTS],
            primaries: BTreeSet::new(),
            complete: true,
        };
        for range in &ranges {
            let [Value::Int(first), Value::Int(last), shard @ ..] = range.as_slice() else {
                continue;
            };
            for (rank, (host, port)) in shard.iter().map_while(endpoint).enumerate() {
                let index = self.include(&mut map, &old, host_named_by(&source.name, &host), port);
                if rank == 0 {
                    map.primaries.insert(index);
                    map.owners
                        .get_mut(*first as usize..=*last as usize)
                        .unwrap_or_default()
                        .fill(Some(index));
                }
            }
        }
        if !map.primaries.is_empty() {
            self.replace(map);
        }
        Ok(())
    }

    fn replace(&self, map: Map) {
        self.is_lone.store(map.nodes.len() == 1, Ordering::Relaxed);
        self.map.store(Arc::new(map));
    }

    /// Gives a node's index in `map`. One that `old` has keeps its connections.
    fn include(&self, map: &mut Map, old: &Map, host: &str, port: u16) -> u16 {
        if let Some(index) = map.index_of(host, port) {
            return index as u16;
        }
        map.nodes.push(match old.index_of(host, port) {
            Some(index) => Arc::clone(&old.nodes[index]),
            None => Node::new(self.template.sibling(host, port), Arbiter::Cluster, &self.context),
        });
        (map.nodes.len() - 1) as u16
    }
}

/// Ends a refresh even if its runtime does not let it finish.
struct Refresh(Arc<SlotMap>);

impl Drop for Refresh {
    fn drop(&mut self) {
        self.0.refreshing.store(false, Ordering::Release);
    }
}

fn endpoint(node: &Value) -> Option<(String, u16)> {
    let [host, port, ..] = node.as_sequence()? else { return None };
    let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
    Some((host.unwrap_or_default(), redis::from_redis_value_ref(port).ok()?))
}
