//! One Redis server, as a backend sees it from any runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lock_core::backend::{BatchLimits, Batcher, PerRuntime};
use parking_lot::Mutex;
use redis::{Client, Cmd, FromRedisValue};

use crate::context::Context;
use crate::failure::{Failure, Remedy};
use crate::health::Health;
use crate::link::Link;
use crate::op::{Op, Outcome};

/// With two batches under way, Redis runs one while the client handles the other.
const LIMITS: BatchLimits = BatchLimits { size: 128, in_flight: 2 };

/// How long a server has to answer anything but a lock call, which brings its own patience.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Node {
    client: Client,
    pub(crate) name: String,
    pub(crate) health: Arc<Mutex<Health>>,
    context: Arc<Context>,
    lanes: PerRuntime<Lane>,
    /// How many calls in a row have suggested looking for another primary.
    failures: Arc<AtomicU64>,
}

struct Lane {
    link: Arc<Link>,
    batcher: Batcher<Op, Outcome>,
}

impl Node {
    pub(crate) fn new(client: Client, context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            name: client.get_connection_info().addr().to_string(),
            client,
            health: Arc::default(),
            context: Arc::clone(context),
            lanes: PerRuntime::default(),
            failures: Arc::default(),
        })
    }

    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    pub(crate) fn send(&self, op: Op) -> impl Future<Output = Outcome> + use<> {
        let outcome = self.lanes.with(|| self.open_lane(), |lane| lane.batcher.call(op));
        async { outcome.await? }
    }

    pub(crate) async fn check(&self, patience: Duration) -> Result<(), Failure> {
        let result = self.lane().link.check(patience).await;
        if result.is_err() {
            self.failures.fetch_add(1, Ordering::Relaxed);
        }
        result
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        self.lane().link.wire.query(command, PATIENCE).await
    }

    fn lane(&self) -> Arc<Lane> {
        self.lanes.get(|| self.open_lane())
    }

    fn open_lane(&self) -> Lane {
        let link = Arc::new(Link::new(
            self.client.clone(),
            Arc::clone(&self.context),
            Arc::clone(&self.health),
        ));
        let (sender, failures) = (Arc::clone(&link), Arc::clone(&self.failures));
        let batcher = Batcher::spawn(LIMITS, move |ops| {
            let (link, failures) = (Arc::clone(&sender), Arc::clone(&failures));
            async move {
                let outcomes = link.send(ops).await;
                // Counted here, since a caller that timed out is no longer there to do it.
                if outcomes
                    .iter()
                    .any(|outcome| outcome.as_ref().is_err_and(|f| f.remedy == Remedy::FindPrimary))
                {
                    failures.fetch_add(1, Ordering::Relaxed);
                } else {
                    failures.store(0, Ordering::Relaxed);
                }
                outcomes
            }
        });
        Lane { link, batcher }
    }
}
