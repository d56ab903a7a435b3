//! Whether the store works, and what it guarantees.

use super::manager::LockManager;
use crate::backend::limits::{MAX_TTL, MIN_TTL};
use crate::backend::timed::within;
use crate::backend::{Acquisition, BackendError, Claim, Mode, OwnerToken, StoreInfo, check_timers};
use crate::error::LockError;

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
        backend.check_process().and_then(|()| check_timers())?;
        let key = format!("{CHECK_KEY}{}", OwnerToken::random());
        let claim = Claim::new(key, Mode::Exclusive, backend.timeout.clamp(MIN_TTL, MAX_TTL));
        let claim = claim.with_patience(backend.patience);
        let attempt = async {
            let Acquisition::Granted { .. } = backend.untimed.acquire(&claim).await? else {
                return Err(BackendError::new("the store did not grant a key that nobody has"));
            };
            backend.untimed.release(&claim).await?;
            // No body starts unless its lease can be renewed.
            match self.state.watchdog.is_ready(backend.now()) {
                true => Ok(()),
                false => self.state.watchdog.get_ready(backend.patience).await,
            }
        };
        Ok(within(backend.patience, attempt).await?)
    }

    /// What the store is, and which guarantees hold on it as it is set up now.
    ///
    /// # Errors
    /// [`LockError::Backend`].
    ///
    /// # Cancel safety
    /// It takes no lock.
    pub async fn describe(&self) -> Result<StoreInfo, LockError> {
        let backend = &*self.state.backend;
        check_timers()?;
        Ok(within(backend.timeout, backend.untimed.describe()).await?)
    }
}
