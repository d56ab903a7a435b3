//! Looks out for the waiters that no notification will reach, with one reader for each key.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use lock_core::backend::admission::KeyState;
use lock_core::backend::{Claim, Handoff, Notices, OwnerToken};
use lock_core::{BackendError, HolderState};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Between looks at a key. The pause grows while the key stands still.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// No turn is quicker, so a process that is far back in a queue need not look often.
const QUICKEST_TURN: Duration = Duration::from_micros(200);

/// How a [`Poller`] sees a store.
pub trait Lookout: Send + Sync + 'static {
    /// A key's state, and the store's time.
    fn look(
        &self,
        key: &Arc<str>,
    ) -> impl Future<Output = Result<(KeyState, u64), BackendError>> + Send;

    /// Whether a hand-off that was seen in this way is as good as a grant.
    fn trusts_sightings(&self) -> bool;

    /// Where waiters are told.
    fn notices(&self) -> &Notices;
}

/// Reads the keys that one runtime's waiters wait on.
#[derive(Debug)]
pub struct Poller<L> {
    /// What it reads through.
    pub lookout: L,
    keys: Mutex<HashMap<Arc<str>, Waiters>>,
}

type Waiters = HashMap<OwnerToken, Watched>;

#[derive(Debug)]
struct Watched {
    ticket: u64,
    lease: Duration,
    /// A read from before this may not show the place yet.
    since: Instant,
}

impl<L: Lookout> Poller<L> {
    /// A poller that has nobody to look out for.
    pub fn new(lookout: L) -> Arc<Self> {
        Arc::new(Self { lookout, keys: Mutex::default() })
    }

    /// Tells `claim` when the place that `ticket` names has left the queue.
    pub fn watch(self: &Arc<Self>, claim: &Claim, ticket: u64) {
        let (mut keys, mut new) = (self.keys.lock(), None);
        let waiters = keys.entry(claim.key().into()).or_insert_with_key(|key| {
            new = Some(Arc::clone(key));
            HashMap::new()
        });
        waiters
            .insert(claim.owner(), Watched { ticket, lease: claim.lease(), since: Instant::now() });
        drop(keys);
        if let Some(key) = new {
            tokio::spawn(Arc::clone(self).poll(key));
        }
    }

    /// For a claim that no longer waits, or that notifications reach.
    pub fn forget(&self, claim: &Claim) {
        if let Some(waiters) = self.keys.lock().get_mut(claim.key()) {
            waiters.remove(&claim.owner());
        }
    }

    async fn poll(self: Arc<Self>, key: Arc<str>) {
        let (mut newest, mut changed_hands, mut ahead) = (None, Instant::now(), 0);
        loop {
            let pause = (changed_hands.elapsed() / 4).max(QUICKEST_TURN * ahead);
            tokio::time::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            let asked = Instant::now();
            let seen = self.lookout.look(&key).await;
            let mut keys = self.keys.lock();
            let Some(waiters) = keys.get_mut(&key) else { return };
            match seen {
                Ok((state, now)) => {
                    let fence = state.holders().map(|holder| holder.number).max();
                    if std::mem::replace(&mut newest, fence) != fence {
                        changed_hands = asked;
                    }
                    self.wake(waiters, &state, now, asked);
                    let first = state.waiters().position(|it| waiters.contains_key(&it.owner));
                    ahead = first.unwrap_or(0) as u32;
                }
                // The waiters' own timers take over.
                Err(_) => waiters.clear(),
            }
            if waiters.is_empty() {
                return drop(keys.remove(&key));
            }
        }
    }

    fn wake(&self, waiters: &mut Waiters, state: &KeyState, now: u64, asked: Instant) {
        let live = state.waiters().filter(|waiter| waiter.expires > now);
        let waiting: HashSet<_> = live.map(|waiter| waiter.owner).collect();
        let has_left = |owner: &_, it: &mut Watched| it.since < asked && !waiting.contains(owner);
        let notices = self.lookout.notices();
        for (owner, Watched { ticket, lease, .. }) in waiters.extract_if(has_left) {
            match state.holder(owner).filter(|holder| holder.state == HolderState::Active) {
                Some(holder) => {
                    let handed = Duration::from_micros(holder.expires.saturating_sub(holder.since));
                    let handoff = Handoff { owner, ticket, fence: holder.number };
                    notices.deliver(handoff, handed >= lease, self.lookout.trusts_sightings());
                }
                None => notices.nudge(owner),
            }
        }
    }
}
