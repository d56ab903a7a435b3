//! Which server a call goes to, and who says that it is still the primary.

mod quorum;
#[cfg(feature = "sentinel")]
mod sentinel;
mod slots;

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use lock_core::BackendError;
use lock_core::backend::Routine;

use self::slots::SlotMap;
use crate::address::Servers;
use crate::failure::Failure;
use crate::format::layout::Slot;
use crate::node::{Context, Node, Sent};
use crate::safety::CONSULT_EVERY;
use crate::script::op::{Action, Op};

pub(crate) struct Topology {
    shape: Shape,
    consultations: Routine,
}

#[derive(Clone)]
enum Shape {
    /// One server is a cluster that never redirects, so any URL may turn out to name a cluster.
    Slots(Arc<SlotMap>),
    #[cfg(feature = "sentinel")]
    Sentinel(Arc<sentinel::Group>),
}

impl Topology {
    pub(crate) fn new(servers: Servers, context: &Arc<Context>) -> Result<Self, BackendError> {
        let shape = match servers {
            Servers::Seeds(seeds) => Shape::Slots(SlotMap::new(seeds, context)),
            #[cfg(feature = "sentinel")]
            Servers::Sentinel(group) => Shape::Sentinel(sentinel::Group::new(*group, context)),
            #[cfg(not(feature = "sentinel"))]
            Servers::Sentinel(_) => {
                return Err(crate::failure::needs_feature("Redis Sentinel", "sentinel"));
            }
        };
        Ok(Self { shape, consultations: Routine::new(CONSULT_EVERY) })
    }

    /// What a call must wait for before it is sent, if anything.
    pub(crate) fn before(&self, action: Action) -> Option<BoxFuture<'static, ()>> {
        // After a quiet spell, an open connection may lead to a server that has been replaced.
        let is_stale = action.needs_replicas()
            && !self.consultations.keep_up(|| self.consultation())
            && action == Action::Acquire;
        (is_stale || self.lacks_primary()).then(|| self.consult())
    }

    /// Sends a call to the server that should have its key.
    pub(crate) fn send(&self, op: Op) -> Result<impl Sent + use<>, BackendError> {
        Ok(match &self.shape {
            Shape::Slots(map) => map.with_node(op.slot, |node| node.send(op)),
            #[cfg(feature = "sentinel")]
            Shape::Sentinel(group) => group.primary()?.send(op),
        })
    }

    /// The server that should have `slot`.
    pub(crate) fn node_for(&self, slot: Slot) -> Result<Arc<Node>, Failure> {
        match &self.shape {
            Shape::Slots(map) => Ok(map.with_node(slot, Arc::clone)),
            #[cfg(feature = "sentinel")]
            Shape::Sentinel(group) => group.primary(),
        }
    }

    /// Asks the arbiter which server is the primary.
    pub(crate) fn consult(&self) -> BoxFuture<'static, ()> {
        Box::pin(self.consultations.run(self.consultation()))
    }

    /// The node that a call was sent on to. With `moved`, the slot lives there from now on.
    pub(crate) fn redirect(
        &self,
        host: &str,
        port: u16,
        moved: Option<Slot>,
    ) -> Result<Arc<Node>, BackendError> {
        match &self.shape {
            Shape::Slots(map) => Ok(map.redirect(host, port, moved)),
            #[cfg(feature = "sentinel")]
            Shape::Sentinel(_) => Err(BackendError::refused("the sentinels name a cluster node")),
        }
    }

    /// Every server that holds locks. With `afresh`, a cluster is asked for its shards first.
    pub(crate) async fn primaries(&self, afresh: bool) -> Result<Vec<Arc<Node>>, Failure> {
        self.consultations.keep_up(|| self.consultation());
        match &self.shape {
            Shape::Slots(map) => {
                if afresh {
                    map.discover().await?;
                }
                Ok(map.primaries())
            }
            #[cfg(feature = "sentinel")]
            Shape::Sentinel(group) => {
                if self.lacks_primary() {
                    self.consult().await;
                }
                Ok(vec![group.primary()?])
            }
        }
    }

    /// Words that follow the product's name.
    pub(crate) fn shape(&self) -> &'static str {
        match &self.shape {
            Shape::Slots(map) if map.is_cluster() => " as a cluster",
            Shape::Slots(_) => "",
            #[cfg(feature = "sentinel")]
            Shape::Sentinel(_) => " under Sentinel",
        }
    }

    fn lacks_primary(&self) -> bool {
        match &self.shape {
            Shape::Slots(_) => false,
            #[cfg(feature = "sentinel")]
            Shape::Sentinel(group) => !group.primary().is_ok_and(|primary| primary.failures() == 0),
        }
    }

    /// Says whether the arbiter answered.
    fn consultation(&self) -> BoxFuture<'static, bool> {
        let shape = self.shape.clone();
        Box::pin(async move {
            match shape {
                Shape::Slots(map) if map.is_cluster() => quorum::poll(&map).await,
                Shape::Slots(map) => !join_all(map.primaries().iter().map(|node| node.probe()))
                    .await
                    .contains(&false),
                #[cfg(feature = "sentinel")]
                Shape::Sentinel(group) => group.refresh().await,
            }
        })
    }
}
