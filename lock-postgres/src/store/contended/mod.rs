//! Calls that need the admission rule. The server applies it, so no client races another for a row.

mod apply;
mod call;
mod hints;
mod load;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lock_core::backend::{
    Acquisition, BatchLimits, Batcher, Claim, Priority, Release, Renewal, Revocation,
};
use lock_core::{BackendError, LockInfo, Mode};
use lock_sql::BUSY_ROW;
use lock_sql::{Lookout, Poller, USUAL_PATIENCE};

use self::apply::Applier;
use self::call::{Answer, Call, Route, Verb};
pub(crate) use self::hints::Hints;
use self::load::Loader;
use super::listener::Listener;
use crate::server::pool::Connections;

/// Large, since each statement rewrites a key's whole row however many of its calls it carries.
const LIMITS: BatchLimits = BatchLimits::new(1024, 2);

/// At a distance, a short lease cannot wait long for its turn to be sent.
const RENEWAL_LIMITS: BatchLimits = BatchLimits { in_flight: 8, ..LIMITS };

/// Between tries at a row that is pinned or reserved.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

type Lane = Batcher<Call, Result<Answer, BackendError>>;

/// One runtime's way to the rows that the fast path cannot serve.
pub(crate) struct ContendedKeys {
    calls: Lane,
    /// Apart, since a statement of renewals alone removes nobody, and so passes a pinned row.
    renewals: Lane,
    /// For renewals behind a pooler, where more batches would only queue for a connection.
    renewals_in_turn: Lane,
    connections: Connections,
    /// Releases that must be tried again. At a pinned row they would hold up the acquires that
    /// travel with them, and at a reserved one those would hold them up.
    evictions: Lane,
    poller: Arc<Poller<Loader>>,
    listener: Listener,
    hints: Arc<Hints>,
    client: i64,
}

impl ContendedKeys {
    pub(crate) fn new(connections: &Connections, hints: &Arc<Hints>, client: i64) -> Self {
        let lane = |connections: &Connections, limits| {
            let applier = Arc::new(Applier::new(connections, hints, client));
            Batcher::spawn(limits, move |calls: Vec<Call>| {
                let applier = Arc::clone(&applier);
                async move { applier.send(&calls).await }
            })
        };
        Self {
            calls: lane(connections, LIMITS),
            renewals: lane(&connections.for_renewals(), RENEWAL_LIMITS),
            renewals_in_turn: lane(&connections.for_renewals(), LIMITS),
            connections: connections.clone(),
            evictions: lane(connections, LIMITS),
            poller: Poller::new(Loader::new(connections)),
            listener: Listener::spawn(connections.clone()),
            hints: Arc::clone(hints),
            client,
        }
    }

    /// Whether `key` was lately seen to need more than the fast path.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.hints.contended.contains(key)
    }

    /// Gives `None` if the key has no row, which only the fast path can make.
    pub(crate) async fn acquire(&self, claim: &Claim) -> Result<Option<Acquisition>, BackendError> {
        let route = self.route();
        let Some((word, number)) = self.submit(Verb::Acquire, claim, route).await? else {
            let vacancy = (claim.mode() == Mode::Observer).then_some(Acquisition::Vacant);
            return Ok(claim.predecessor().map(|_| Acquisition::Busy).or(vacancy));
        };
        let answer = call::acquisition(&word, number);
        match answer {
            Acquisition::Queued { ticket, .. } if !route.listening => {
                self.listener.want();
                self.poller.watch(claim, ticket);
            }
            _ => self.poller.forget(claim),
        }
        Ok(Some(answer))
    }

    pub(crate) async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        // At a distance, a short lease's next attempt has no time for the fast path.
        self.hints.contended.set(claim.key(), true);
        let answer = self.submit(Verb::Renew, claim, self.route()).await?;
        Ok(answer.map_or(Renewal::NotHeld, |(word, _)| call::renewal(&word)))
    }

    pub(crate) async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.poller.forget(claim);
        let answer = self.submit(Verb::Release, claim, self.route()).await?;
        Ok(answer.map_or(Release::NotHeld, |(word, _)| call::release(&word)))
    }

    pub(crate) async fn revoke(
        &self,
        key: &str,
        fence: Option<u64>,
        how: Revocation,
    ) -> Result<usize, BackendError> {
        let claim = Claim::new(key, Mode::Exclusive, Duration::ZERO).with_patience(USUAL_PATIENCE);
        let answer = self.submit(Verb::Revoke(how, fence), &claim, self.route()).await?;
        Ok(answer.map_or(0, |(_, holders)| holders as usize))
    }

    pub(crate) async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        let (state, now) = self.poller.lookout.look(&key.into()).await?;
        Ok(state.inspect(key, now))
    }

    fn route(&self) -> Route {
        let Self { client, listener, .. } = self;
        Route { client: *client, channel: listener.channel(), listening: listener.is_proven() }
    }

    /// Repeats the call while it has no effect. Gives `None` if the key has no row.
    async fn submit(
        &self,
        verb: Verb,
        claim: &Claim,
        route: Route,
    ) -> Result<Option<(Arc<str>, u64)>, BackendError> {
        let (mut lane, priority) = match verb {
            Verb::Acquire => (&self.calls, Priority::of(claim)),
            Verb::Renew if self.connections.pipelines() => (&self.renewals, Priority::Holder),
            Verb::Renew => (&self.renewals_in_turn, Priority::Holder),
            Verb::Release | Verb::Revoke(..) => (&self.calls, Priority::Holder),
        };
        let began = Instant::now();
        loop {
            match lane.call_as(priority, Call { verb, claim: claim.clone(), route }).await?? {
                Answer::Applied(word, number) => return Ok(Some((word, number))),
                Answer::NoRow => {
                    self.hints.contended.set(claim.key(), false);
                    return Ok(None);
                }
                Answer::Later if matches!(verb, Verb::Acquire | Verb::Renew) => {}
                Answer::Later => lane = &self.evictions,
            }
            // In time for the manager to hear the cause.
            if began.elapsed() > claim.patience() / 2 {
                return Err(BackendError::unavailable(BUSY_ROW));
            }
            tokio::time::sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}
