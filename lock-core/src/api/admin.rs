//! Looking at locks from outside, and forcing their release.

use std::collections::{BTreeSet, HashSet};

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::manager::LockManager;
use crate::backend::timed::{TimedBackend, within};
use crate::backend::{
    BackendError, Caller, HolderInfo, HolderState, LockBackend, LockInfo, NO_INSPECTION,
    Revocation, check_timers, gathering,
};
use crate::error::{LockError, UNNAMED};
use crate::lease::check_key;

/// How many keys are inspected at a time.
const AT_ONCE: usize = 64;

impl LockManager {
    /// Who holds `key`, and who waits for it.
    ///
    /// # Errors
    /// [`LockError::Backend`], or [`LockError::Invalid`] for a bad key or a backend without inspection.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn inspect(&self, key: &str) -> Result<LockInfo, LockError> {
        let mut lock = self.snapshot(key).await?;
        self.explain(std::slice::from_mut(&mut lock)).await?;
        Ok(lock)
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
        // A listing takes as long as the store is large, so the backend bounds each step instead.
        let found = self.inspectable("")?.untimed.keys(prefix).await?;
        let keys: BTreeSet<String> = found
            .into_iter()
            .filter(|key| key.starts_with(prefix) && check_key(key).is_ok())
            .collect();
        let mut locks = self.snapshots(keys).await?;
        locks.retain(|lock| !lock.is_free());
        self.explain(&mut locks).await?;
        Ok(locks)
    }

    /// Takes `key` from its holders, and says how many there were. Each sees [`LockError::Lost`]
    /// within a second, or at the latest at its next renewal. The key is granted again once they let go or their leases run out.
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

    /// Like [`force_release`](Self::force_release), for the one holder whose fencing token is
    /// `fence`. Says whether there was one, so a holder that has come since is never hit.
    ///
    /// # Errors
    /// As for [`inspect`](Self::inspect).
    ///
    /// # Cancel safety
    /// As for [`force_release`](Self::force_release).
    pub async fn force_release_holder(&self, key: &str, fence: u64) -> Result<bool, LockError> {
        self.administer(key, |it| it.revoke_holder(key, fence, Revocation::Graceful)).await
    }

    /// Like [`force_release_now`](Self::force_release_now), for the one holder whose fencing token
    /// is `fence`. Says whether there was one.
    ///
    /// # Errors
    /// As for [`inspect`](Self::inspect).
    ///
    /// # Cancel safety
    /// As for [`force_release`](Self::force_release).
    pub async fn force_release_holder_now(&self, key: &str, fence: u64) -> Result<bool, LockError> {
        self.administer(key, |it| it.revoke_holder(key, fence, Revocation::Immediate)).await
    }

    async fn snapshot(&self, key: &str) -> Result<LockInfo, LockError> {
        self.administer(key, |backend| backend.inspect(key)).await
    }

    async fn snapshots(&self, keys: BTreeSet<String>) -> Result<Vec<LockInfo>, LockError> {
        let snapshots = stream::iter(keys).map(|key| async move { self.snapshot(&key).await });
        snapshots.buffered(AT_ONCE).try_collect().await
    }

    /// Finds the holders that do not have their last key yet, and takes the notes off all callers.
    async fn explain(&self, locks: &mut [LockInfo]) -> Result<(), LockError> {
        let holders = locks.iter().flat_map(|lock| &lock.holders);
        let last_keys = holders.filter_map(last_key).filter(|key| check_key(key).is_ok());
        let lasts = self.snapshots(last_keys.collect()).await?;
        let started: HashSet<&Caller> = lasts
            .iter()
            .flat_map(|lock| {
                lock.holders.iter().filter(|it| last_key(it).as_ref() == Some(&lock.key))
            })
            .filter_map(|holder| holder.caller.as_ref())
            .collect();
        for LockInfo { key, holders, waiters, gathering } in locks {
            let is_gathering = |holder: &&HolderInfo| {
                holder.state == HolderState::Active
                    && last_key(holder).is_some_and(|last| last != *key)
                    && holder.caller.as_ref().is_some_and(|caller| !started.contains(caller))
            };
            *gathering = holders.iter().filter(is_gathering).filter_map(|it| it.fence).collect();
            let holders = holders.iter_mut().filter_map(|holder| holder.caller.as_mut());
            for caller in holders.chain(waiters.iter_mut().map(|waiter| &mut waiter.caller)) {
                if let Some((function, _)) = gathering::read(&caller.function) {
                    caller.function = function.to_owned().into();
                }
            }
        }
        Ok(())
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
            check_timers().map(|()| backend).map_err(|error| LockError::backend(key, error))
        } else {
            Err(LockError::invalid(key, NO_INSPECTION))
        }
    }
}

fn last_key(holder: &HolderInfo) -> Option<String> {
    gathering::read(&holder.caller.as_ref()?.function).map(|(_, key)| key)
}
