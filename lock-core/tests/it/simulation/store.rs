//! The one store of a run. It applies the admission rule, and tells the ledger what it sees.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use fastrand::Rng;
use lock_core::backend::admission::{Entry, KeyState, Step};
use lock_core::backend::{Acquisition, Claim, OwnerToken, Revocation};
use lock_core::{Caller, HolderState};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::ledger::Ledger;
use super::network::Link;

/// In microseconds. No fault lasts nearly as long, so only a leak lets a longer lease run out.
const LONG_LEASE: u64 = 50_000_000;

type Change<'a> = Step<&'a mut dyn FnMut() -> u64>;

pub(super) struct World {
    seed: u64,
    began: Instant,
    /// The share of messages that meet a fault, in percent.
    storm: AtomicU8,
    store: Mutex<Store>,
    ledger: Mutex<Ledger>,
    dice: Mutex<BTreeMap<u64, Rng>>,
}

#[derive(Default)]
struct Store {
    keys: BTreeMap<String, KeyState>,
    links: BTreeMap<OwnerToken, Link>,
    long_leases: BTreeSet<OwnerToken>,
    last_number: u64,
}

pub(super) fn label(caller: &Caller) -> String {
    caller.label.as_deref().unwrap().to_owned()
}

impl World {
    pub(super) fn new(seed: u64, storm: u8) -> Arc<Self> {
        Arc::new(Self {
            seed,
            began: Instant::now(),
            storm: storm.into(),
            store: Mutex::default(),
            ledger: Mutex::default(),
            dice: Mutex::default(),
        })
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    pub(super) fn note(&self, what: String) {
        self.ledger().history.push(format!("{:.3?} {what}", self.began.elapsed()));
    }

    pub(super) fn storm(&self) -> u8 {
        self.storm.load(Relaxed)
    }

    pub(super) fn calm_down(&self) {
        self.storm.store(0, Relaxed);
    }

    /// Each subject has dice of its own, so the order of simultaneous messages changes no fate.
    pub(super) fn dice(&self, subject: impl Hash) -> Rng {
        let mut hasher = DefaultHasher::new();
        (self.seed, subject).hash(&mut hasher);
        let id = hasher.finish();
        self.dice.lock().entry(id).or_insert_with(|| Rng::with_seed(id)).fork()
    }

    pub(super) fn acquire(&self, claim: &Claim, from: &Link) -> Acquisition {
        let mut store = self.store.lock();
        store.links.insert(claim.owner(), from.clone());
        if claim.ttl().as_micros() > LONG_LEASE.into() {
            store.long_leases.insert(claim.owner());
        }
        drop(store);
        self.ledger().arrived(claim.owner(), label(&claim.caller()));
        let answer = self.apply(claim.key(), |state, step| state.acquire(claim, step));
        if let Acquisition::Granted { fence } = answer {
            self.ledger().granted(claim.owner(), fence);
        }
        answer.notified(true)
    }

    pub(super) fn force_release(&self, key: &str) {
        self.ledger().forced(key);
        self.apply(key, |state, step| {
            state.holders().for_each(|holder| self.ledger().disturb(label(&holder.caller)));
            state.revoke(Revocation::Graceful, step)
        });
    }

    pub(super) fn apply<T>(
        &self,
        key: &str,
        change: impl FnOnce(&mut KeyState, &mut Change) -> T,
    ) -> T {
        let now = self.now();
        let Store { keys, links, long_leases, last_number } = &mut *self.store.lock();
        let state = keys.entry(key.to_owned()).or_default();
        let leaked = |holder: &&Entry| {
            (holder.since + LONG_LEASE..=now).contains(&holder.expires)
                && long_leases.contains(&holder.owner)
                && holder.state == HolderState::Active
                && !links[&holder.owner].has_crashed()
        };
        if let Some(holder) = state.holders().find(leaked) {
            self.ledger().violation(format!("left to expire: {holder:?}"));
        }
        let mut next_number = || {
            *last_number += 1;
            *last_number
        };
        let mut step: Change = Step::new(now, &mut next_number);
        let answer = change(state, &mut step);
        for &handoff in &step.handoffs {
            self.ledger().granted(handoff.owner, handoff.fence);
            links[&handoff.owner].notify(self, handoff, step.is_in_full(&handoff));
        }
        answer
    }

    pub(super) fn check_only_the_crashed_left_something(&self) {
        self.check_entries(Link::has_crashed);
    }

    pub(super) fn check_empty(&self) {
        self.check_entries(|_| false);
    }

    fn check_entries(&self, excused: impl Fn(&Link) -> bool) {
        let store = self.store.lock();
        for entry in store.keys.values().flat_map(|key| key.holders().chain(key.waiters())) {
            if entry.expires > self.now() && !excused(&store.links[&entry.owner]) {
                self.ledger().violation(format!("left behind: {entry:?}"));
            }
        }
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }
}
