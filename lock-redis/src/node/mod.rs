//! One Redis server, as a backend sees it from any runtime.

mod connection;
mod context;
mod description;
mod exchange;
mod health;
mod info;
mod membership;
mod session;
mod survey;
mod trial;
mod verdict;
mod wakeups;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::monitor::Closed;
use lock_core::backend::{self, BatchLimits, Batcher, Guarantee, PerRuntime, Priority, uptime};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue};

pub(crate) use self::connection::Connection;
pub(crate) use self::context::Context;
use self::exchange::Link;
use self::health::Health;
use self::session::{Finding, Session};
use self::survey::{Purpose, Surveyor};
use crate::address::Endpoint;
use crate::failure::{Failure, Remedy};
use crate::format::layout::Slot;
use crate::safety::Arbiter;
use crate::script::op::{Action, Op, Outcome};

/// On loopback, two batches are enough: Redis runs one while the client handles the other. No
/// batch waits for a disk, so even small ones gain by that.
const LIMITS: BatchLimits = BatchLimits { least_half: 2, ..BatchLimits::new(128, 2) };

/// After a restart or a failover every lease is renewed at once, and within the grace.
const RENEWAL_LIMITS: BatchLimits = BatchLimits { in_flight: 16, ..LIMITS };

/// At a distance. With more, a release would wait long behind calls that have already left.
const MOST_IN_FLIGHT: usize = 256;

/// How long a server has to answer anything but a lock call, which brings its own patience.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// Short enough to replace a half-open connection well within the restart grace.
const PATROL_PATIENCE: Duration = Duration::from_millis(750);

/// Enough for a new connection with TLS and a login, at a round trip of 250 ms.
const PROBE_PATIENCE: Duration = Duration::from_millis(1500);

/// A call that has been queued. It fails outright only if it could not be carried.
pub(crate) trait Sent: Future<Output = Result<Outcome, BackendError>> {}

impl<F: Future<Output = Result<Outcome, BackendError>>> Sent for F {}

pub(crate) struct Node {
    endpoint: Endpoint,
    pub(crate) name: String,
    health: Arc<Mutex<Health>>,
    context: Arc<Context>,
    lanes: PerRuntime<Lane>,
    /// How many calls in a row have suggested looking for another primary.
    failures: Arc<AtomicU64>,
}

/// What one runtime reaches the server through.
struct Lane {
    link: Arc<Link>,
    calls: Batcher<Op, Outcome>,
    renewals: Batcher<Op, Outcome>,
}

impl Node {
    pub(crate) fn new(endpoint: Endpoint, arbiter: Arbiter, context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            name: endpoint.name(),
            endpoint,
            health: Arc::new(Mutex::new(Health::new(context.safety, arbiter))),
            context: Arc::clone(context),
            lanes: PerRuntime::default(),
            failures: Arc::default(),
        })
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    pub(crate) fn is_clustered(&self) -> bool {
        self.health.lock().arbiter == Arbiter::Cluster
    }

    /// Whether some replica is missing, so that leases need the arbiter's word.
    pub(crate) fn needs_word(&self) -> bool {
        self.health.lock().needs_word(uptime())
    }

    /// The arbiter named this server as the primary, in answer to a question from `asked`.
    pub(crate) fn vouch(&self, asked: Duration) {
        self.health.lock().backing.vouch(asked);
    }

    /// Takes the sentinels' counts of the replicas that they could promote now, and once they are
    /// back. Without their majority, these only rise.
    #[cfg(feature = "sentinel")]
    pub(crate) fn list_replicas(&self, listed: usize, known: usize, by_majority: bool) {
        let mut health = self.health.lock();
        let least = if by_majority { (0, 0) } else { (health.listed, health.known) };
        (health.listed, health.known) = (listed.max(least.0), known.max(least.1));
    }

    pub(crate) fn send(&self, op: Op) -> impl Sent + use<> {
        let call = |lane: &Arc<Lane>| match op.action {
            Action::Acquire => lane.calls.call_as(Priority::of(&op.claim), op),
            action if action.is_renewal() => lane.renewals.call_as(Priority::Holder, op),
            _ => lane.calls.call_as(Priority::Holder, op),
        };
        self.lanes.with(|| self.open_lane(), call)
    }

    /// Makes sure that the server answers, and writes nothing.
    pub(crate) async fn look(&self) -> Result<(), Failure> {
        self.check(PATIENCE, async |link, session| {
            link.surveyor.survey(session, Purpose::Look).await
        })
        .await
    }

    pub(crate) async fn patrol(&self) -> Result<(), Failure> {
        self.check(PATROL_PATIENCE, async |link, session| link.patrol(session).await).await
    }

    /// Checks the server as a first lock would.
    pub(crate) async fn prepare(&self) -> Result<(), Failure> {
        self.check(PATIENCE, async |link, session| {
            link.surveyor.survey(session, Purpose::Lock(None)).await?;
            let finding = session.finding.lock().clone();
            match finding {
                Finding::Unmarked(failure) if failure.error.is_transient() => Ok(()),
                Finding::Unmarked(failure) | Finding::Replica(failure) => Err(failure),
                _ => link.surveyor.try_out(session).await,
            }
        })
        .await?;
        Ok(self.health.lock().refusal(&self.name).map_or(Ok(()), Err)?)
    }

    pub(crate) async fn announce_forced(&self, key: &str, slot: Slot) -> Result<(), Failure> {
        let key = key.to_owned();
        self.check(PATIENCE, async move |link, session| {
            link.surveyor.announce_forced(session, &key, slot).await
        })
        .await
    }

    /// The server's kind and version, and which guarantees hold on it.
    pub(crate) async fn describe(&self) -> Result<(String, Vec<backend::Finding>), Failure> {
        let subscription = async {
            let mut pubsub = self.endpoint.listen().await?;
            Ok(pubsub.subscribe(self.context.layout.channel("trial")).await)
        };
        let wake_ups = match tokio::try_join!(self.look(), subscription)?.1 {
            Ok(()) => Guarantee::WakesWaiters.holds("it allows SUBSCRIBE"),
            Err(_) => Guarantee::WakesWaiters.fails("it refuses SUBSCRIBE, so they poll"),
        };
        let health = self.health.lock();
        let product = health.info.product.clone().unwrap_or_else(|| "Redis".to_owned());
        Ok((product, [description::findings(&health), vec![wake_ups]].concat()))
    }

    /// How long until a server that has been prepared grants.
    pub(crate) fn grace_left(&self) -> Result<Duration, BackendError> {
        let health = self.health.lock();
        health.refusal(&self.name).map_or(Ok(()), Err)?;
        match health.monitor.admission(uptime()) {
            Err(Closed::Grace(left)) => Ok(left),
            _ => Ok(Duration::ZERO),
        }
    }

    /// Opens a new connection, to see whether the address still leads to the same server. Says
    /// whether anything answered.
    pub(crate) async fn probe(&self) -> bool {
        let asked = uptime();
        // Then the user has chosen to do without graces, and nothing could be promoted.
        if self.context.safety.restart_grace.is_zero() && self.health.lock().quorum(asked).all == 0
        {
            return true;
        }
        let surveyor = &self.surveyor();
        let survey = |session: Arc<Session>| async move {
            surveyor.survey(&session, Purpose::Lock(None)).await
        };
        let Err(failure) = surveyor.connection.converse(PROBE_PATIENCE, survey).await else {
            return true;
        };
        // A server that is full, or whose password has changed, is no sign of a failover.
        let turned_away = (failure.remedy == Remedy::None && !failure.error.is_transient())
            || failure.error.to_string().contains("max number of clients");
        if turned_away {
            self.vouch(asked);
        }
        turned_away
    }

    /// Sends a command that is safe to repeat.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: Cmd) -> Result<T, Failure> {
        let lane = self.lane();
        let connection = &lane.link.surveyor.connection;
        let [reply] = connection.query(redis::pipe().add_command(command), PATIENCE).await?;
        connection.read(reply)
    }

    async fn check(
        &self,
        first_patience: Duration,
        talk: impl AsyncFn(&Link, &Session) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (lane, talk) = (self.lane(), &talk);
        let link = &*lane.link;
        let talk = |session: Arc<Session>| async move { talk(link, &session).await };
        link.leave_replaced_server();
        let connection = &link.surveyor.connection;
        let result = connection.converse_repeatably(first_patience, PATIENCE, talk).await;
        if result.is_err() {
            self.failures.fetch_add(1, Ordering::Relaxed);
        }
        result
    }

    fn surveyor(&self) -> Surveyor {
        Surveyor {
            connection: Connection::new(self.endpoint.clone()),
            context: Arc::clone(&self.context),
            health: Arc::clone(&self.health),
        }
    }

    fn lane(&self) -> Arc<Lane> {
        self.lanes.get(|| self.open_lane())
    }

    fn open_lane(&self) -> Lane {
        let link = Arc::new(Link::new(self.surveyor()));
        Lane {
            calls: self.batcher(&link, LIMITS),
            renewals: self.batcher(&link, RENEWAL_LIMITS),
            link,
        }
    }

    fn batcher(&self, link: &Arc<Link>, limits: BatchLimits) -> Batcher<Op, Outcome> {
        let (link, failures) = (Arc::clone(link), Arc::clone(&self.failures));
        let own = Arc::clone(&link);
        let occupancy = move || own.occupancy();
        Batcher::pipelined(limits, MOST_IN_FLIGHT, occupancy, move |ops| {
            let (link, failures) = (Arc::clone(&link), Arc::clone(&failures));
            async move {
                let outcomes = link.send(ops).await;
                let lost_primary = |outcome: &Outcome| {
                    outcome.as_ref().is_err_and(|failure| failure.remedy == Remedy::FindPrimary)
                };
                // Counted here, since a caller that timed out is no longer there to do it.
                if outcomes.iter().any(lost_primary) {
                    failures.fetch_add(1, Ordering::Relaxed);
                } else if failures.load(Ordering::Relaxed) > 0 {
                    failures.store(0, Ordering::Relaxed);
                }
                outcomes
            }
        })
    }
}
