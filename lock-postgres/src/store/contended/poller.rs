//! Looks out for the waiters that no notification will reach, with one reader for each key.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lock_core::HolderState;
use lock_core::backend::admission::KeyState;
use lock_core::backend::{Claim, Handoff, OwnerToken};
use parking_lot::Mutex;

use super::load::Load;
use crate::server::database::Database;
use crate::server::pool::Connections;
use crate::store::batch::{Batches, micros};
use crate::store::record;

/// Between looks at a row. The pause grows while the key stands still.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Poller {
    pub(super) loads: Batches<Load>,
    database: Arc<Database>,
    keys: Mutex<HashMap<Arc<str>, HashMap<OwnerToken, Watched>>>,
}

struct Watched {
    ticket: u64,
    lease: Duration,
    /// A row that was read before this may not show the place yet.
    since: Instant,
}

impl Poller {
    pub(super) fn new(connections: &Connections) -> Arc<Self> {
        let database = Arc::clone(&connections.database);
        Arc::new(Self { loads: Batches::spawn(connections), database, keys: Mutex::default() })
    }

    pub(super) fn watch(self: &Arc<Self>, claim: &Claim, ticket: u64) {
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

    /// Once notifications reach a waiter, it needs no looking out for.
    pub(super) fn forget(&self, claim: &Claim) {
        if let Some(waiters) = self.keys.lock().get_mut(claim.key()) {
            waiters.remove(&claim.owner());
        }
    }

    async fn poll(self: Arc<Self>, key: Arc<str>) {
        let (mut newest, mut changed_hands) = (None, Instant::now());
        loop {
            tokio::time::sleep((changed_hands.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
                .await;
            let asked = Instant::now();
            let row = self.loads.call(Load(Arc::clone(&key))).await;
            let row = row.and_then(|row| Ok((record::read(&row.columns)?, row.now)));
            let mut keys = self.keys.lock();
            let Some(waiters) = keys.get_mut(&key) else { return };
            match row {
                Ok((state, now)) => {
                    let fence = state.holders().map(|holder| holder.number).max();
                    if std::mem::replace(&mut newest, fence) != fence {
                        changed_hands = asked;
                    }
                    self.wake(waiters, &state, now, asked);
                }
                // The waiters' own timers take over.
                Err(_) => waiters.clear(),
            }
            if waiters.is_empty() {
                return drop(keys.remove(&key));
            }
        }
    }

    fn wake(
        &self,
        waiters: &mut HashMap<OwnerToken, Watched>,
        state: &KeyState,
        now: u64,
        asked: Instant,
    ) {
        let live = state.waiters().filter(|waiter| waiter.expires > now);
        let waiting: HashSet<_> = live.map(|waiter| waiter.owner).collect();
        let has_left = |owner: &_, it: &mut Watched| it.since < asked && !waiting.contains(owner);
        for (owner, Watched { ticket, lease, .. }) in waiters.extract_if(has_left) {
            match state.holder(owner).filter(|holder| holder.state == HolderState::Active) {
                Some(holder) => {
                    let in_full =
                        holder.expires.saturating_sub(holder.since) >= micros(lease) as u64;
                    self.database
                        .hand_off(Handoff { owner, ticket, fence: holder.number }, in_full);
                }
                None => self.database.notices.nudge(owner),
            }
        }
    }
}
