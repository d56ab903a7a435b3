//! The [`LockBackend`] calls, each routed to its server and sent on when that server says so.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use lock_core::backend::{
    Acquisition, Capabilities, Claim, Notices, Release, Renewal, Revocation, announce, async_trait,
    check_timers,
};
use lock_core::{BackendError, LockBackend, LockInfo, Mode, StoreInfo};

use crate::failure::Failure;
use crate::format::snapshot;
use crate::node::{Context, Node, PATIENCE};
use crate::route::{Route, Turn};
use crate::script::op::{Action, Answer};
use crate::topology::Topology;

/// Locks in Redis or Valkey. Clones share their connections.
///
/// Each tokio runtime that uses it gets one connection to each server, and a second once a call
/// has had to wait. Concurrent calls share script invocations.
#[derive(Clone)]
pub struct RedisBackend {
    context: Arc<Context>,
    topology: Arc<Topology>,
}

impl RedisBackend {
    pub(crate) fn new(context: Arc<Context>, topology: Topology) -> Self {
        Self { context, topology: Arc::new(topology) }
    }

    /// One dead shard does not keep a service from starting.
    pub(crate) async fn get_ready(&self) -> Result<(), BackendError> {
        check_timers()?;
        let primaries = self.topology.primaries(true).await?;
        let checks = join_all(primaries.iter().map(|node| node.prepare())).await;
        let grace = primaries.iter().map(|node| node.grace_left());
        let grace = grace.collect::<Result<Vec<_>, _>>()?.into_iter().max().unwrap_or_default();
        if checks.iter().all(Result::is_err) {
            checks.into_iter().collect::<Result<(), _>>()?;
        }
        if !grace.is_zero() {
            tokio::time::sleep(grace).await;
        }
        Ok(())
    }

    async fn call(&self, action: Action, claim: &Claim) -> Result<Answer, BackendError> {
        let mut route = Route::new(action, claim, self.context.layout.slot_of(claim));
        let mut redirected: Option<Arc<Node>> = None;
        loop {
            let outcome = match redirected.as_deref() {
                Some(node) => node.send(route.op(claim)).await,
                None => {
                    if let Some(consultation) = self.topology.before(action) {
                        consultation.await;
                    }
                    self.topology.send(route.op(claim))?.await
                }
            };
            let error = match route.after(outcome?, claim) {
                Turn::Done(result) => return result,
                Turn::Again => continue,
                Turn::SplitBySlot => {
                    self.context.sharded.store(true, Ordering::Relaxed);
                    continue;
                }
                Turn::Redirect { host, port, moved } => {
                    let moved = moved.then_some(route.slot);
                    redirected = Some(self.topology.redirect(&host, port, moved)?);
                    continue;
                }
                Turn::Consult(error) => error,
            };
            self.topology.consult().await;
            return Err(error);
        }
    }

    /// A call that the manager does not retry, so a stale connection is replaced first.
    async fn administer(
        &self,
        action: Action,
        key: &str,
        fence: Option<u64>,
    ) -> Result<Answer, BackendError> {
        let claim = Claim::new(key, Mode::Exclusive, Duration::ZERO);
        let claim = claim.with_patience(PATIENCE).with_ticket(fence);
        match self.call(Action::Inspect, &claim).await {
            Ok(snapshot) if action == Action::Inspect => Ok(snapshot),
            Err(error) if !error.is_transient() => Err(error),
            _ => self.call(action, &claim).await,
        }
    }

    async fn force(
        &self,
        key: &str,
        fence: Option<u64>,
        how: Revocation,
    ) -> Result<usize, BackendError> {
        let Answer::Count(holders) = self.administer(Action::Revoke(how), key, fence).await? else {
            return Err(unexpected());
        };
        if holders > 0 {
            let slot = self.context.layout.slot(key);
            announce(async { Ok(self.topology.node_for(slot)?.announce_forced(key, slot).await?) })
                .await;
        }
        Ok(holders)
    }

    async fn scan(&self, node: &Node, pattern: &str) -> Result<Vec<String>, Failure> {
        let (mut keys, mut cursor) = (Vec::new(), 0_u64);
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1000);
            let (next, names): (u64, Vec<Vec<u8>>) = node.query(scan).await?;
            keys.extend(
                names.iter().filter_map(|name| self.context.layout.key_of(name)).map(str::to_owned),
            );
            if next == 0 {
                return Ok(keys);
            }
            cursor = next;
        }
    }
}

fn unexpected() -> BackendError {
    BackendError::new("a lock script gave an answer that does not fit the call")
}

#[async_trait]
impl LockBackend for RedisBackend {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        claim.hold_back();
        match self.call(Action::Acquire, claim).await? {
            Answer::Granted { fence } => Ok(Acquisition::Granted { fence }),
            Answer::Queued { ticket, notified } => Ok(Acquisition::Queued { ticket, notified }),
            Answer::Busy => Ok(Acquisition::Busy),
            Answer::Vacant => Ok(Acquisition::Vacant),
            _ => Err(unexpected()),
        }
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        match self.call(Action::Renew, claim).await? {
            Answer::Done => Ok(Renewal::Renewed),
            Answer::NotHeld => Ok(Renewal::NotHeld),
            Answer::Revoked => Ok(Renewal::Revoked),
            _ => Err(unexpected()),
        }
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        match self.call(Action::Release, claim).await? {
            Answer::Done => Ok(Release::Released),
            Answer::NotHeld => Ok(Release::NotHeld),
            Answer::Revoked => Ok(Release::Revoked),
            _ => Err(unexpected()),
        }
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::SERVER
    }

    fn notices(&self) -> Option<Notices> {
        Some(self.context.notices.clone())
    }

    /// Waits for every shard that answers about as soon as the first, so that a dead one stops no
    /// lock on the others.
    async fn prepare_renewals(&self) -> Result<(), BackendError> {
        let began = Instant::now();
        let prepare = |node: Arc<Node>| tokio::spawn(async move { node.prepare().await });
        let primaries = self.topology.primaries(false).await?;
        let mut shards: FuturesUnordered<_> = primaries.into_iter().map(prepare).collect();
        let mut outcome = Ok(());
        while let Some(Ok(result)) = shards.next().await {
            outcome = result;
            if outcome.is_ok() {
                let _ = tokio::time::timeout(began.elapsed() * 2, shards.count()).await;
                break;
            }
        }
        Ok(outcome?)
    }

    async fn patrol(&self) {
        self.context.lapse_provisional();
        let primaries = self.topology.primaries(false).await.unwrap_or_default();
        join_all(primaries.iter().map(|node| node.patrol())).await;
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        match self.administer(Action::Inspect, key, None).await? {
            Answer::Snapshot(reply) => snapshot::read(key, *reply),
            _ => Err(unexpected()),
        }
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        let (primaries, pattern) =
            (self.topology.primaries(true).await?, self.context.layout.pattern(prefix));
        Ok(try_join_all(primaries.iter().map(|node| self.scan(node, &pattern))).await?.concat())
    }

    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, BackendError> {
        self.force(key, None, how).await
    }

    async fn revoke_holder(
        &self,
        key: &str,
        fence: u64,
        how: Revocation,
    ) -> Result<bool, BackendError> {
        // No token is zero, and a ticket of zero would stand for every holder.
        Ok(fence > 0 && self.force(key, Some(fence), how).await? > 0)
    }

    /// A guarantee holds on a cluster if it holds on every shard.
    async fn describe(&self) -> Result<StoreInfo, BackendError> {
        let primaries = self.topology.primaries(true).await?;
        let shards = try_join_all(primaries.iter().map(|node| node.describe())).await?;
        let (product, mut findings) = shards.first().cloned().unwrap_or_default();
        for (_, others) in shards {
            let pairs = findings.iter_mut().zip(others);
            pairs.filter(|(_, other)| !other.holds).for_each(|(worst, other)| *worst = other);
        }
        let names: Vec<&str> = primaries.iter().map(|node| node.name.as_str()).collect();
        let shape = self.topology.shape();
        Ok(StoreInfo::new(format!("{product}{shape} at {}", names.join(", ")), findings))
    }
}

impl fmt::Debug for RedisBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBackend")
            .field("prefix", &self.context.layout.prefix())
            .field("safety", &self.context.safety)
            .finish_non_exhaustive()
    }
}
