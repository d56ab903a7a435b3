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
use crate::node::{Context, Node};
use crate::safety::CONSULT_EVERY;
use crate::script::op::{Action, Op, Outcome};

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
                return Err(crate::address::needs_feature("Redis Sentinel", "sentinel"));
            }
        };
        Ok(Self { shape, consultations: Routine::new(CONSULT_EVERY) })
    }

    /// Sends a call to the server that should have its key.
    pub(crate) async fn send(&self, op: Op) -> Outcome {
        // After a quiet spell, an open connection may lead to a server that has been replaced.
        if !self.consultations.keep_up(|| self.consultation()) && op.action == Action::Acquire {
            Box::pin(self.consult()).await;
        }
        match &self.shape {
            Shape::Slots(map) => map.send(op).await,
            #[cfg(feature = "sentinel")]
            Shape::Sentinel(group) => self.primary_of(group).await?.send(op).await,
        }
    }

    /// Asks the arbiter which server is the primary.
    pub(crate) async fn consult(&self) {
        self.consultations.run(self.consultation()).await;
    }

    /// The node that a call was sent on to. With `moved`, the slot lives there from now on.
    pub(crate) fn redirect(
        &self,
        host: &str,
        port: u16,
        moved: Option<Slot>,
    ) -> Result<Arc<Node>, BackendError> {
        match &self.shape {
            Shape::Slots(map) => map.redirect(host, port, moved),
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
            Shape::Sentinel(group) => Ok(vec![self.primary_of(group).await?]),
        }
    }

    #[cfg(feature = "sentinel")]
    async fn primary_of(&self, group: &sentinel::Group) -> Result<Arc<Node>, Failure> {
        if let Some(primary) = group.primary().ok().filter(|primary| primary.failures() == 0) {
            return Ok(primary);
        }
        Box::pin(self.consult()).await;
        group.primary()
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
