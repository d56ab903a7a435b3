//! Which server a call goes to.

#[cfg(feature = "cluster")]
mod cluster;
#[cfg(feature = "sentinel")]
mod sentinel;

use std::sync::Arc;

use lock_core::BackendError;

use crate::address::Servers;
use crate::context::Context;
use crate::failure::Failure;
use crate::layout::Slot;
use crate::node::Node;
use crate::op::{Op, Outcome};

pub(crate) enum Topology {
    #[cfg(not(feature = "cluster"))]
    Single(Arc<Node>),
    /// One server is a cluster that never redirects, so any URL may turn out to name a cluster.
    #[cfg(feature = "cluster")]
    Cluster(Arc<cluster::Cluster>),
    #[cfg(feature = "sentinel")]
    Sentinel(Arc<sentinel::Group>),
}

impl Topology {
    pub(crate) fn new(servers: Servers, context: &Arc<Context>) -> Result<Self, BackendError> {
        match servers {
            #[cfg(feature = "cluster")]
            Servers::Single(client) => {
                Ok(Self::Cluster(cluster::Cluster::new(vec![*client], context)))
            }
            #[cfg(feature = "cluster")]
            Servers::Cluster(seeds) => Ok(Self::Cluster(cluster::Cluster::new(seeds, context))),
            #[cfg(not(feature = "cluster"))]
            Servers::Single(client) => Ok(Self::Single(Node::new(*client, context))),
            #[cfg(not(feature = "cluster"))]
            Servers::Cluster(_) => Err(crate::address::needs_feature("Redis Cluster", "cluster")),
            #[cfg(feature = "sentinel")]
            Servers::Sentinel(group) => Ok(Self::Sentinel(sentinel::Group::new(*group, context))),
            #[cfg(not(feature = "sentinel"))]
            Servers::Sentinel(_) => {
                Err(crate::address::needs_feature("Redis Sentinel", "sentinel"))
            }
        }
    }

    /// Sends a call to the server that should have its key.
    pub(crate) async fn send(&self, op: Op) -> Outcome {
        match self {
            #[cfg(not(feature = "cluster"))]
            Self::Single(node) => node.send(op).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => cluster.send(op).await,
            #[cfg(feature = "sentinel")]
            Self::Sentinel(group) => group.primary(sentinel::TRUSTED_FOR).await?.send(op).await,
        }
    }

    /// The node that a call was sent on to. With `moved`, the slot lives there from now on.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(crate) fn redirect(
        &self,
        host: &str,
        port: u16,
        moved: Option<Slot>,
    ) -> Result<Arc<Node>, BackendError> {
        #[cfg(feature = "cluster")]
        #[cfg_attr(not(feature = "sentinel"), expect(irrefutable_let_patterns))]
        if let Self::Cluster(cluster) = self {
            return cluster.redirect(host, port, moved);
        }
        Err(crate::address::needs_feature("Redis Cluster", "cluster"))
    }

    /// Every server that holds locks. With `afresh`, a cluster is asked for its shards first.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(crate) async fn primaries(&self, afresh: bool) -> Result<Vec<Arc<Node>>, Failure> {
        match self {
            #[cfg(not(feature = "cluster"))]
            Self::Single(node) => Ok(vec![Arc::clone(node)]),
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => {
                if afresh {
                    cluster.discover().await?;
                }
                Ok(cluster.primaries())
            }
            #[cfg(feature = "sentinel")]
            Self::Sentinel(group) => Ok(vec![group.primary(std::time::Duration::ZERO).await?]),
        }
    }
}
