//! A backend in the test's own memory.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use lock_core::backend::admission::{KeyState, Step};
use lock_core::backend::{
    Acquisition, Capabilities, Claim, Notices, Release, Renewal, Revocation, async_trait,
};
use lock_core::{BackendError, LockBackend, LockInfo, LockManager, Mode, RuntimeInstall};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use crate::faults::{Call, Fault, Faults};

const PAUSED: &str = "this runtime's time is paused: use `MemoryBackend::virtual_time()`";

const GRANTS_REMEMBERED: usize = 10_000;
const KEYS_BEFORE_A_SWEEP: usize = 64;

/// A backend with every kind of lock and no server. Clones share one store; each `new` is apart.
///
/// It excludes only within one process, so it is for tests and examples.
#[derive(Clone)]
pub struct MemoryBackend(Arc<Shared>);

struct Shared {
    store: Mutex<Store>,
    /// Tokens keep up with the clock from here, in microseconds.
    first_number: Option<u64>,
    faults: Faults,
    notices: Notices,
    virtual_time: bool,
    /// Set on first use, which for virtual time is inside the paused runtime.
    epoch: OnceLock<Instant>,
}

#[derive(Default)]
struct Store {
    keys: FxHashMap<Arc<str>, KeyState>,
    last_number: u64,
    grants: VecDeque<Arc<str>>,
    /// The number of keys at which the next sweep is due.
    sweep_at: usize,
}

impl Store {
    /// Forgets keys that ended by expiry, as under `min_hold`, which no later call may ever touch.
    fn sweep(&mut self, now: u64) {
        if self.keys.len() >= self.sweep_at {
            self.keys.retain(|_, state| {
                state.holders().chain(state.waiters()).any(|entry| entry.expires > now)
            });
            self.sweep_at = (self.keys.len() * 2).max(KEYS_BEFORE_A_SWEEP);
        }
    }
}

/// Holds a key as another process would, until dropped. It never expires and never fails.
#[derive(Debug)]
#[must_use = "the rival lets go when it is dropped"]
pub struct Rival {
    backend: MemoryBackend,
    claim: Claim,
}

impl MemoryBackend {
    /// An empty store on real time. In a paused test, use [`virtual_time`](Self::virtual_time).
    pub fn new() -> Self {
        Self::with_clock(false)
    }

    /// An empty store whose leases and watchdog follow `tokio::time::pause`. Use it from one runtime.
    pub fn virtual_time() -> Self {
        Self::with_clock(true)
    }

    fn with_clock(virtual_time: bool) -> Self {
        Self(Arc::new(Shared {
            store: Mutex::default(),
            // So that tokens go on rising after a restart. A paused test gets the same ones each time.
            first_number: match SystemTime::UNIX_EPOCH.elapsed() {
                Ok(wall) if !virtual_time => Some(wall.as_micros() as u64),
                _ => None,
            },
            faults: Faults::default(),
            notices: Notices::new(),
            virtual_time,
            epoch: OnceLock::new(),
        }))
    }

    /// A new manager on this store, like one more process in a fleet.
    pub fn manager(&self) -> LockManager {
        LockManager::new(self.clone())
    }

    /// Makes annotated calls on the current runtime use this store, spawned tasks included.
    ///
    /// # Panics
    /// Outside a tokio runtime, or if the runtime has a manager already.
    pub fn install(&self) -> RuntimeInstall {
        self.manager().install_for_runtime().unwrap_or_else(|error| panic!("{error}"))
    }

    /// Takes `key` exclusively as a rival, once it is free.
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing behind.
    pub async fn hold(&self, key: &str) -> Rival {
        let claim = Claim::new(key, Mode::Exclusive, Duration::MAX);
        while self.update(key, |state, step| (state.acquire(&claim, step), false))
            == Acquisition::Busy
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Rival { backend: self.clone(), claim }
    }

    /// Makes the holders of `key` lose it, as if the store had forgotten it. They notice at once.
    pub fn lose(&self, key: &str) {
        self.update(key, |state, step| (state.revoke(Revocation::Immediate, step), false));
        self.0.notices.doubt_leases();
    }

    /// Makes every call fail, until [`heal`](Self::heal).
    pub fn fail(&self) {
        self.0.faults.set_all(Some(Fault::Fail));
    }

    /// Makes every call wait, until [`heal`](Self::heal).
    pub fn hang(&self) {
        self.0.faults.set_all(Some(Fault::Hang));
    }

    /// Makes every call take `lag`, until [`heal`](Self::heal).
    pub fn lag(&self, lag: Duration) {
        self.0.faults.set_all(Some(Fault::Lag(lag)));
    }

    /// Makes one kind of call misbehave, until [`heal`](Self::heal).
    pub fn inject(&self, call: Call, fault: Fault) {
        self.0.faults.set(call, Some(fault));
    }

    /// Lifts every fault.
    pub fn heal(&self) {
        self.0.faults.set_all(None);
    }

    /// The key of each grant so far, oldest first, rivals apart. Only the last 10,000 are kept.
    pub fn locked_keys(&self) -> Vec<String> {
        self.store().grants.iter().map(ToString::to_string).collect()
    }

    /// Whether anyone holds `key` now.
    pub fn is_locked(&self, key: &str) -> bool {
        !self.snapshot(key).holders.is_empty()
    }

    /// Whether nobody holds or awaits any key now.
    pub fn is_idle(&self) -> bool {
        let now = self.now();
        self.store().keys.iter().all(|(key, state)| state.inspect(key, now).is_free())
    }

    fn snapshot(&self, key: &str) -> LockInfo {
        let now = self.now();
        self.store().keys.get(key).unwrap_or(&KeyState::default()).inspect(key, now)
    }

    fn now(&self) -> u64 {
        let now = if self.0.virtual_time {
            tokio::time::Instant::now().into_std()
        } else {
            Instant::now()
        };
        let elapsed = now.saturating_duration_since(*self.0.epoch.get_or_init(|| now));
        elapsed.as_secs() * 1_000_000 + u64::from(elapsed.subsec_micros())
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.0.store.lock()
    }

    /// `change` gives its answer, and whether to remember a new grant to its caller.
    fn update<T>(
        &self,
        key: &str,
        change: impl FnOnce(&mut KeyState, &mut Step<&mut dyn FnMut() -> u64>) -> (T, bool),
    ) -> T {
        let mut store = self.store();
        let now = self.now();
        store.sweep(now);
        let floor = self.0.first_number.map_or(0, |first| first + now);
        let Store { keys, last_number, grants, .. } = &mut *store;
        let (key, mut state) =
            keys.remove_entry(key).unwrap_or_else(|| (key.into(), KeyState::default()));
        let mut next_number = || {
            *last_number = (*last_number + 1).max(floor);
            *last_number
        };
        let mut step = Step::new(now, &mut next_number as &mut dyn FnMut() -> u64);
        let (answer, granted) = change(&mut state, &mut step);

        let handoffs: Vec<_> =
            step.handoffs.iter().map(|one| (*one, step.is_in_full(one))).collect();
        let holding =
            handoffs.iter().filter(|(handoff, _)| state.holder(handoff.owner).is_some()).count();
        for _ in 0..holding + usize::from(granted) {
            if grants.len() == GRANTS_REMEMBERED {
                grants.pop_front();
            }
            grants.push_back(Arc::clone(&key));
        }
        if !state.is_empty() {
            keys.insert(key, state);
        }
        drop(store);
        for (handoff, in_full) in handoffs {
            match in_full {
                true => self.0.notices.hand_off_in_full(handoff),
                false => self.0.notices.hand_off(handoff),
            }
        }
        answer
    }
}

#[async_trait]
impl LockBackend for MemoryBackend {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        let acquire = || {
            self.update(claim.key(), |state, step| {
                let repeated = state.holder(claim.owner()).is_some();
                let answer = state.acquire(claim, step);
                let handed_off = step.handoffs.iter().any(|handoff| handoff.owner == claim.owner());
                (answer, matches!(answer, Acquisition::Granted { .. }) && !repeated && !handed_off)
            })
        };
        let answer = self.0.faults.around(Call::Acquire, acquire).await?;
        if matches!(answer, Acquisition::Queued { .. }) && !self.0.virtual_time {
            // A paused runtime skips each pause of a real wait, and so races ahead.
            let ahead =
                tokio::time::Instant::now().into_std().saturating_duration_since(Instant::now());
            if ahead > Duration::from_secs(60 * 60) {
                return Err(BackendError::refused(PAUSED));
            }
        }
        Ok(answer.notified(true))
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        let renew = || self.update(claim.key(), |state, step| (state.renew(claim, step), false));
        self.0.faults.around(Call::Renew, renew).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        let release =
            || self.update(claim.key(), |state, step| (state.release(claim, step), false));
        self.0.faults.around(Call::Release, release).await
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::FULL;
        capabilities.virtual_time = self.0.virtual_time;
        capabilities
    }

    fn notices(&self) -> Option<Notices> {
        Some(self.0.notices.clone())
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        Ok(self.snapshot(key))
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        Ok(self
            .store()
            .keys
            .keys()
            .filter(|key| key.starts_with(prefix))
            .map(ToString::to_string)
            .collect())
    }

    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, BackendError> {
        Ok(self.update(key, |state, step| (state.revoke(how, step), false)))
    }
}

impl Default for MemoryBackend {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBackend")
            .field("virtual_time", &self.0.virtual_time)
            .finish_non_exhaustive()
    }
}

impl Drop for Rival {
    fn drop(&mut self) {
        self.backend
            .update(self.claim.key(), |state, step| (state.release(&self.claim, step), false));
    }
}
