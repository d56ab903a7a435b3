//! Locks in this process's own memory.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::admission::{KeyState, Step};
use super::answer::{Acquisition, Release, Renewal};
use super::claim::Claim;
use super::contract::{Capabilities, LockBackend};
use super::error::BackendError;
use super::inspection::{LockInfo, Revocation};
use super::notices::Notices;
use super::store_info::{Guarantee, StoreInfo};
use super::sweeper::Sweeper;
use crate::time::{Clock, Tick};

/// How many microseconds tokens may run ahead of the clock. No restart is quicker.
const MOST_LEAD: u64 = 1000;

/// Every kind of lock, for a service that is one process. Clones share one store; each `new` is apart.
///
/// It excludes no other process. Its fencing tokens follow the wall clock, so they go on rising
/// after a restart unless that clock is set back.
#[derive(Clone)]
pub struct LocalBackend(Arc<Shared>);

struct Shared {
    store: Mutex<Store>,
    clock: Clock,
    notices: Notices,
}

#[derive(Default)]
struct Store {
    keys: FxHashMap<Box<str>, KeyState>,
    /// The first use, which for virtual time is inside the paused runtime, and the wall clock then.
    epoch: Option<(Tick, u64)>,
    last_number: u64,
    sweeper: Sweeper,
}

impl Store {
    /// Forgets keys that ended by expiry, as under `min_hold`, which no later call may ever touch.
    fn sweep(&mut self, now: u64) {
        self.sweeper.sweep(&mut self.keys, |state| {
            state.holders().chain(state.waiters()).any(|entry| entry.expires > now)
        });
    }
}

impl LocalBackend {
    /// An empty store.
    pub fn new() -> Self {
        Self::on(Clock::Real)
    }

    /// For tests: an empty store whose leases and watchdog follow `tokio::time::pause`, and whose
    /// tokens start at 1. Use it from one runtime.
    pub fn virtual_time() -> Self {
        Self::on(Clock::Virtual)
    }

    fn on(clock: Clock) -> Self {
        Self(Arc::new(Shared { store: Mutex::default(), clock, notices: Notices::new() }))
    }

    /// Applies `change` to one key as a single step, and posts its hand-offs. For backends that
    /// build on this one.
    pub fn apply<T>(
        &self,
        key: &str,
        change: impl FnOnce(&mut KeyState, &mut Step<&mut dyn FnMut() -> u64>) -> T,
    ) -> T {
        let (mut store, clock) = (self.0.store.lock(), self.0.clock);
        let (epoch, wall) = *store.epoch.get_or_insert_with(|| (clock.now(), wall_micros()));
        let read_clock = || wall + (clock.now() - epoch).as_micros() as u64;
        let now = read_clock();
        store.sweep(now);
        let Store { keys, last_number, .. } = &mut *store;
        let (key, mut state) =
            keys.remove_entry(key).unwrap_or_else(|| (key.into(), KeyState::default()));
        let mut next_number = || {
            *last_number = match clock {
                Clock::Real => number_after(*last_number, now, read_clock),
                Clock::Virtual => *last_number + 1,
            };
            *last_number
        };
        let mut step = Step::new(now, &mut next_number as &mut dyn FnMut() -> u64);
        let answer = change(&mut state, &mut step);
        let handoffs: Vec<_> = step.handoffs.iter().map(|it| (*it, step.is_in_full(it))).collect();
        if !state.is_empty() {
            keys.insert(key, state);
        }
        drop(store);
        for (handoff, in_full) in handoffs {
            self.0.notices.deliver(handoff, in_full, true);
        }
        answer
    }

    /// The keys that start with `prefix` and are in use, or were lately.
    pub fn keys_now(&self, prefix: &str) -> Vec<String> {
        let store = self.0.store.lock();
        store.keys.keys().filter(|key| key.starts_with(prefix)).map(ToString::to_string).collect()
    }
}

/// At least `now`. It waits for the clock rather than get far ahead of it.
fn number_after(last: u64, mut now: u64, mut read_clock: impl FnMut() -> u64) -> u64 {
    while last >= now + MOST_LEAD {
        now = read_clock();
    }
    now.max(last + 1)
}

fn wall_micros() -> u64 {
    Clock::Real.calendar().as_micros() as u64
}

#[async_trait]
impl LockBackend for LocalBackend {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        // Without this, a loop of locked calls would never yield to other tasks.
        tokio::task::coop::consume_budget().await;
        Ok(self.apply(claim.key(), |state, step| state.acquire(claim, step)).notified(true))
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        Ok(self.apply(claim.key(), |state, step| state.renew(claim, step)))
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        Ok(self.apply(claim.key(), |state, step| state.release(claim, step)))
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            virtual_time: self.0.clock == Clock::Virtual,
            tickets: true,
            ..Capabilities::FULL
        }
    }

    fn notices(&self) -> Option<Notices> {
        Some(self.0.notices.clone())
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        Ok(self.apply(key, |state, step| state.inspect(key, step.now())))
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        Ok(self.keys_now(prefix))
    }

    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, BackendError> {
        let holders = self.apply(key, |state, step| state.revoke(how, step));
        self.0.notices.doubt_key(key);
        Ok(holders)
    }

    async fn revoke_holder(
        &self,
        key: &str,
        fence: u64,
        how: Revocation,
    ) -> Result<bool, BackendError> {
        let found = self.apply(key, |state, step| state.revoke_holder(fence, how, step));
        self.0.notices.doubt_key(key);
        Ok(found)
    }

    async fn describe(&self) -> Result<StoreInfo, BackendError> {
        let findings = [
            Guarantee::ExcludesOtherProcesses.fails("each process has its own locks"),
            Guarantee::WakesWaiters.holds("they are in the same process"),
        ];
        Ok(StoreInfo::new("this process's memory", findings))
    }
}

impl Default for LocalBackend {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for LocalBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalBackend").field("clock", &self.0.clock).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_rise_and_stay_near_the_clock_however_fast_they_are_drawn() {
        let (mut clock, mut last) = (5000, 0);
        for _ in 0..3 * MOST_LEAD {
            let next = number_after(last, 5000, || {
                clock += 1;
                clock
            });
            assert!(next > last && (5000..=clock + MOST_LEAD).contains(&next));
            last = next;
        }
    }
}
