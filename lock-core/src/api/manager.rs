//! The entry point: a backend, defaults and a watchdog.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::campaign::Campaign;
use super::request::LockRequest;
use crate::backend::LockBackend;
use crate::backend::limits::MAX_KEYS;
use crate::call::{Keys, ManagerState, Pick, Settings, reentry};
use crate::lease::ManyKeys;
use crate::time::rules;

/// Takes locks in one backend. Clones are cheap and share one watchdog.
///
/// A manager needs no runtime to be made, and serves any number of them. Once it has been asked
/// for a lock it belongs to its process, and a child of `fork` must make its own.
#[derive(Clone)]
pub struct LockManager {
    pub(super) state: Arc<ManagerState>,
}

/// Sets a manager's defaults.
#[must_use]
pub struct LockManagerBuilder {
    backend: Box<dyn LockBackend>,
    settings: Settings,
}

impl LockManager {
    /// A manager with the usual defaults.
    pub fn new(backend: impl LockBackend) -> Self {
        Self::builder(backend).build()
    }

    /// Starts a manager with other defaults.
    pub fn builder(backend: impl LockBackend) -> LockManagerBuilder {
        let settings = Settings {
            ttl: Duration::from_secs(30),
            wait: Duration::from_secs(30),
            max_hold: Duration::MAX,
            store_timeout: Duration::from_secs(5),
            trace_keys: false,
            long_hold: rules::LONG_HOLD,
        };
        LockManagerBuilder { backend: Box::new(backend), settings }
    }

    /// A request for one key: any text of 1 to 2,048 bytes.
    pub fn lock(&self, key: impl Into<String>) -> LockRequest {
        self.clone().into_lock(key)
    }

    /// A request for up to 1,000 keys at once. Their order does not matter, duplicates count
    /// once, and with none the body just runs.
    pub fn lock_all(
        &self,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> LockRequest<ManyKeys> {
        self.clone().into_lock_all(keys)
    }

    /// A request for exactly one of up to 1,000 keys: any that is free, or else the first to come
    /// free. [`Lease::key`](crate::Lease::key) says which. It waits in every key's queue.
    pub fn lock_any(&self, keys: impl IntoIterator<Item = impl Into<String>>) -> LockRequest {
        let mut request = LockRequest::new(Arc::clone(&self.state), distinct(keys));
        request.call.pick = Pick::Any;
        request
    }

    pub(super) fn into_lock(self, key: impl Into<String>) -> LockRequest {
        LockRequest::new(self.state, Keys::inline([key.into()]))
    }

    pub(super) fn into_lock_all(
        self,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> LockRequest<ManyKeys> {
        LockRequest::new(self.state, distinct(keys))
    }

    /// Stands for election on `key`. For other options, use [`LockRequest::campaign`].
    pub fn campaign(&self, key: impl Into<String>) -> Campaign {
        self.lock(key).name("campaign").campaign()
    }

    /// Refuses new calls, ends waits and campaigns, and then waits until every holder has
    /// finished and each release has been tried. A holder's nested calls still work.
    ///
    /// It waits for every guard too, so drop your own first.
    ///
    /// # Cancel safety
    /// Once polled, the manager stays shut. Put a timeout around it to bound the wait.
    pub async fn shutdown(&self) {
        // The calls that it counts are the parent process's, and would never end here.
        if self.state.backend.check_process().is_err() {
            return;
        }
        let calls = &self.state.calls;
        calls.close();
        calls.drained_to(reentry::enclosing_holds(&self.state)).await;
    }
}

/// Stops one past the limit, which the call then reports.
fn distinct(keys: impl IntoIterator<Item = impl Into<String>>) -> Keys {
    let mut distinct = BTreeSet::new();
    for key in keys {
        distinct.insert(key.into());
        if distinct.len() > MAX_KEYS {
            break;
        }
    }
    distinct.into_iter().collect()
}

impl LockManagerBuilder {
    /// The `ttl` of calls that give none. 30 s unless set.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.ttl = ttl;
        self
    }

    /// The `wait` of calls that give none. 30 s unless set.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.settings.wait = wait;
        self
    }

    /// The `max_hold` of calls that give none, which stops a body that hangs. No limit unless set.
    /// [`LockManager::campaign`] is exempt.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.settings.max_hold = max_hold;
        self
    }

    /// How long a lock is held before one warning says so. 10 minutes unless set. A campaign, and a
    /// call with a `max_hold`, are exempt.
    pub fn warn_after(mut self, long_hold: Duration) -> Self {
        self.settings.long_hold = long_hold;
        self
    }

    /// How long the store may fail or stay silent before a call gives
    /// [`LockError::Backend`](crate::LockError::Backend). One attempt gets half of it. 5 s unless set.
    pub fn store_timeout(mut self, timeout: Duration) -> Self {
        self.settings.store_timeout = timeout;
        self
    }

    /// Whether spans and errors show the rendered key. Off unless set, because keys often hold secrets.
    pub fn trace_keys(mut self, trace_keys: bool) -> Self {
        self.settings.trace_keys = trace_keys;
        self
    }

    /// Makes the manager. Its watchdog thread starts with the first lock.
    pub fn build(self) -> LockManager {
        LockManager { state: ManagerState::new(self.backend, self.settings) }
    }
}

impl fmt::Debug for LockManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockManager")
            .field("settings", &self.state.settings)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for LockManagerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockManagerBuilder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
