//! A backend in the test's own memory.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lock_core::backend::admission::{KeyState, Step};
use lock_core::backend::{
    Acquisition, Capabilities, Claim, Notices, Release, Renewal, Revocation, async_trait,
};
use lock_core::{
    BackendError, LocalBackend, LockBackend, LockInfo, LockManager, Mode, RuntimeInstall, StoreInfo,
};
use parking_lot::Mutex;

use crate::faults::{Call, Fault, Faults};

const PAUSED: &str = "this runtime's time is paused: use `MemoryBackend::virtual_time()`";

const GRANTS_REMEMBERED: usize = 10_000;

/// A [`LocalBackend`] that a test can watch and break. Clones share one store; each `new` is apart.
#[derive(Clone)]
pub struct MemoryBackend(Arc<Shared>);

struct Shared {
    store: LocalBackend,
    faults: Faults,
    grants: Mutex<VecDeque<String>>,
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
        Self::around(LocalBackend::new())
    }

    /// An empty store whose leases and watchdog follow `tokio::time::pause`. Use it from one runtime.
    pub fn virtual_time() -> Self {
        Self::around(LocalBackend::virtual_time())
    }

    fn around(store: LocalBackend) -> Self {
        Self(Arc::new(Shared { store, faults: Faults::default(), grants: Mutex::default() }))
    }

    /// A new manager on this store, like one more process in a fleet.
    pub fn manager(&self) -> LockManager {
        LockManager::new(self.clone())
    }

    /// Makes annotated calls on the current runtime use this store, spawned tasks included.
    /// Outside a runtime, it does so for this thread.
    ///
    /// # Panics
    /// If that runtime or thread has a manager already.
    pub fn install(&self) -> RuntimeInstall {
        let installed = match tokio::runtime::Handle::try_current() {
            Ok(_) => self.manager().install_for_runtime(),
            Err(_) => self.manager().install_for_thread(),
        };
        installed.unwrap_or_else(|error| panic!("{error}"))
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
        self.notices().iter().for_each(Notices::doubt_leases);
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
        self.0.grants.lock().iter().cloned().collect()
    }

    /// Whether anyone holds `key` now.
    pub fn is_locked(&self, key: &str) -> bool {
        !self.snapshot(key).holders.is_empty()
    }

    /// Whether nobody holds or awaits any key now.
    pub fn is_idle(&self) -> bool {
        self.0.store.keys_now("").iter().all(|key| self.snapshot(key).is_free())
    }

    fn snapshot(&self, key: &str) -> LockInfo {
        self.0.store.apply(key, |state, step| state.inspect(key, step.now()))
    }

    /// `change` gives its answer, and whether to remember a new grant to its caller.
    fn update<T>(
        &self,
        key: &str,
        change: impl FnOnce(&mut KeyState, &mut Step<&mut dyn FnMut() -> u64>) -> (T, bool),
    ) -> T {
        self.0.store.apply(key, |state, step| {
            let (answer, granted) = change(state, step);
            let holding = step.handoffs.iter().filter(|it| state.holder(it.owner).is_some());
            for _ in 0..holding.count() + usize::from(granted) {
                let mut grants = self.0.grants.lock();
                if grants.len() == GRANTS_REMEMBERED {
                    grants.pop_front();
                }
                grants.push_back(key.to_owned());
            }
            answer
        })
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
        if matches!(answer, Acquisition::Queued { .. }) && !self.capabilities().virtual_time {
            // A paused runtime skips each pause of a real wait, and so races ahead.
            let ahead =
                tokio::time::Instant::now().into_std().saturating_duration_since(Instant::now());
            if ahead > Duration::from_hours(1) {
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
        self.0.store.capabilities()
    }

    fn notices(&self) -> Option<Notices> {
        self.0.store.notices()
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        Ok(self.snapshot(key))
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        Ok(self.0.store.keys_now(prefix))
    }

    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, BackendError> {
        let holders = self.update(key, |state, step| (state.revoke(how, step), false));
        self.notices().inspect(|notices| notices.doubt_key(key));
        Ok(holders)
    }

    async fn revoke_holder(
        &self,
        key: &str,
        fence: u64,
        how: Revocation,
    ) -> Result<bool, BackendError> {
        let found = self.update(key, |state, step| (state.revoke_holder(fence, how, step), false));
        self.notices().inspect(|notices| notices.doubt_key(key));
        Ok(found)
    }

    async fn describe(&self) -> Result<StoreInfo, BackendError> {
        self.0.store.describe().await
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
            .field("virtual_time", &self.capabilities().virtual_time)
            .finish_non_exhaustive()
    }
}

impl Drop for Rival {
    fn drop(&mut self) {
        self.backend
            .update(self.claim.key(), |state, step| (state.release(&self.claim, step), false));
    }
}
