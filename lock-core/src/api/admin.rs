//! Looking at the store and its locks from outside, and forcing their release.

use std::collections::BTreeSet;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::manager::LockManager;
use crate::backend::limits::{MAX_TTL, MIN_TTL};
use crate::backend::timed::{TimedBackend, within};
use crate::backend::{
    Acquisition, BackendError, Claim, LockBackend, LockInfo, Mode, NO_INSPECTION, OwnerToken,
    Revocation,
};
use crate::error::{LockError, UNNAMED};
use crate::lease::check_key;

/// Starts the key that a check takes. Its random end keeps checks from meeting.
const CHECK_KEY: &str = "lock-check:";

impl LockManager {
    /// Whether a lock could be granted now, for readiness probes.
    ///
    /// It takes and releases a key of its own, with one attempt at each, and so fails on a store
    /// that is full, read-only or in a grace. On a cluster it tries one shard, chosen at random.
    ///
    /// # Errors
    /// [`LockError::Backend`] within half of `store_timeout`, or [`LockError::ShuttingDown`].
    ///
    /// # Cancel safety
    /// If the future is dropped, its key may stay taken for up to `store_timeout`.
    pub async fn check(&self) -> Result<(), LockError> {
        let backend = &*self.state.backend;
        if self.state.calls.is_closed() {
            return Err(LockError::shutting_down(""));
        }
        backend.check_process()?;
        let key = format!("{CHECK_KEY}{}", OwnerToken::random());
        let claim = Claim::new(key, Mode::Exclusive, backend.timeout.clamp(MIN_TTL, MAX_TTL));
        let claim = claim.with_patience(backend.patience);
        let attempt = async {
            match backend.untimed.acquire(&claim).await? {
                Acquisition::Granted { .. } => backend.untimed.release(&claim).await.map(drop),
                _ => Err(BackendError::new("the store did not grant a key that nobody has")),
            }
        };
        Ok(within(backend.patience, attempt).await?)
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
        let found = self.inspectable("")?.untimed.keys(prefix).await?;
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
        let describe = |error: LockError| error.about(UNNAMED, self.state.settings.trace_keys);
        let backend = check_key(key).and_then(|()| self.inspectable(key)).map_err(describe)?;
        let answer = within(backend.timeout, call(&*backend.untimed)).await;
        answer.map_err(|error| describe(LockError::backend(key, error)))
    }

    fn inspectable(&self, key: &str) -> Result<&TimedBackend, LockError> {
        let backend = &*self.state.backend;
        if backend.capabilities.inspection {
            Ok(backend)
        } else {
            Err(LockError::invalid(key, NO_INSPECTION))
        }
    }
}
