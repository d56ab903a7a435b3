//! The entry point: a backend, defaults and a watchdog.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::backend::{BackendError, LockBackend, LockInfo, NO_INSPECTION, Revocation};
use crate::campaign::Campaign;
use crate::engine::{Engine, Settings};
use crate::error::{LockError, UNNAMED};
use crate::lease::ManyKeys;
use crate::reentry;
use crate::request::{Keys, LockRequest};
use crate::store::{Store, within};
use crate::terms::{MAX_KEYS, check_key};
use crate::watchdog::Watchdog;

/// Takes locks in one backend. Clones are cheap and share one watchdog.
///
/// A manager needs no runtime to be made, and serves any number of them. Once it has been asked
/// for a lock it belongs to its process, and a child of `fork` must make its own.
#[derive(Clone)]
pub struct LockManager {
    engine: Arc<Engine>,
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
            store_timeout: Duration::from_secs(5),
            trace_keys: false,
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

    #[doc(hidden)]
    pub fn into_lock(self, key: impl Into<String>) -> LockRequest {
        LockRequest::new(self.engine, Keys::from_buf([key.into()]))
    }

    #[doc(hidden)]
    pub fn into_lock_all(
        self,
        keys: impl IntoIterator<Item = impl Into<String>>,
    ) -> LockRequest<ManyKeys> {
        let mut distinct = BTreeSet::new();
        for key in keys {
            distinct.insert(key.into());
            if distinct.len() > MAX_KEYS {
                break;
            }
        }
        LockRequest::new(self.engine, distinct.into_iter().collect())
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
        if self.engine.store().check_process().is_err() {
            return;
        }
        let calls = self.engine.watchdog.calls();
        calls.close();
        calls.drained_to(reentry::enclosing_holds(&self.engine).unwrap_or(0)).await;
    }

    /// Who holds `key`, and who waits for it.
    ///
    /// # Errors
    /// [`LockError::Backend`], or [`LockError::Invalid`] for a bad key or a backend without inspection.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn inspect(&self, key: &str) -> Result<LockInfo, LockError> {
        self.administer(key, |backend| backend.inspect(key)).await
    }

    /// Every key in use that starts with `prefix`, in order. It is not one snapshot: the store
    /// serves other callers meanwhile.
    ///
    /// # Errors
    /// As for [`inspect`](Self::inspect).
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn list(&self, prefix: &str) -> Result<Vec<LockInfo>, LockError> {
        const AT_ONCE: usize = 64;
        // A listing takes as long as the store is large, so the backend bounds each step instead.
        let found = self.inspectable("")?.backend.keys(prefix).await?;
        let keys: BTreeSet<String> = found
            .into_iter()
            .filter(|key| key.starts_with(prefix) && check_key(key).is_ok())
            .collect();
        let inspections = stream::iter(keys).map(|key| async move { self.inspect(&key).await });
        let mut locks: Vec<LockInfo> = inspections.buffered(AT_ONCE).try_collect().await?;
        locks.retain(|lock| !lock.is_free());
        Ok(locks)
    }

    /// Takes `key` from its holders, and says how many there were. Each sees [`LockError::Lost`]
    /// at its next renewal. The key is granted again once they let go or their leases run out.
    ///
    /// # Errors
    /// As for [`inspect`](Self::inspect).
    ///
    /// # Cancel safety
    /// If the future is dropped, the release may or may not have been forced.
    pub async fn force_release(&self, key: &str) -> Result<usize, LockError> {
        self.revoke(key, Revocation::Graceful).await
    }

    /// Like [`force_release`](Self::force_release), but frees the key at once. A holder that is
    /// alive overlaps the next one until it notices.
    ///
    /// # Errors
    /// As for [`inspect`](Self::inspect).
    ///
    /// # Cancel safety
    /// As for [`force_release`](Self::force_release).
    pub async fn force_release_now(&self, key: &str) -> Result<usize, LockError> {
        self.revoke(key, Revocation::Immediate).await
    }

    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, LockError> {
        self.administer(key, |backend| backend.revoke(key, how)).await
    }

    async fn administer<'a, T>(
        &'a self,
        key: &str,
        call: impl FnOnce(&'a dyn LockBackend) -> BoxFuture<'a, Result<T, BackendError>>,
    ) -> Result<T, LockError> {
        let describe = |error: LockError| error.about(UNNAMED, self.engine.settings.trace_keys);
        let store = check_key(key).and_then(|()| self.inspectable(key)).map_err(describe)?;
        let answer = within(store.timeout, call(&*store.backend)).await;
        answer.map_err(|error| describe(LockError::backend(key, error)))
    }

    fn inspectable(&self, key: &str) -> Result<&Store, LockError> {
        let store = self.engine.store();
        if store.capabilities.inspection {
            Ok(store)
        } else {
            Err(LockError::invalid(key, NO_INSPECTION))
        }
    }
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

    /// How long the store may fail or stay silent before a call gives [`LockError::Backend`].
    /// One attempt gets half of it. 5 s unless set.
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
        let watchdog = Watchdog::new(Store::new(self.backend, self.settings.store_timeout));
        LockManager { engine: Arc::new(Engine { watchdog, settings: self.settings }) }
    }
}

impl fmt::Debug for LockManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockManager")
            .field("settings", &self.engine.settings)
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
