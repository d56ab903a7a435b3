//! The trait that a store implements.

use async_trait::async_trait;

use super::answer::{Acquisition, Release, Renewal};
use super::claim::Claim;
use super::error::BackendError;
use super::inspection::{LockInfo, Revocation};
use super::notices::Notices;
use super::store_info::StoreInfo;

/// A store of leases.
///
/// The three required methods give exclusive locks, for which waiters poll. Each must be atomic
/// in the store and safe to repeat with one claim. Any of them may be dropped part-way, and they
/// are called from several tokio runtimes, so a backend must not depend on the one that made it.
///
/// Renewals that fall due together are called together. A [`Batcher`](super::Batcher) turns such calls into one
/// request to the store, while each still gets its own answer as soon as there is one.
#[async_trait]
pub trait LockBackend: Send + Sync + 'static {
    /// Takes the key for [`Claim::lease`], if it is free.
    ///
    /// If the claim's owner holds the key already, its lease starts afresh and the answer is
    /// `Granted` again.
    ///
    /// # Errors
    /// Any failure of the store. A held key is an answer, not an error.
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError>;

    /// Makes the owner's lease last at least [`Claim::ttl`] from now. It never shortens a lease,
    /// and never revives one that has ended.
    ///
    /// # Errors
    /// Any failure of the store. The manager tries again while the lease lasts.
    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError>;

    /// Ends the owner's lease or gives up its place in the queue, and touches nobody else's.
    ///
    /// # Errors
    /// Any failure of the store. The manager tries again in the background.
    async fn release(&self, claim: &Claim) -> Result<Release, BackendError>;

    /// What this backend offers beyond the three required methods. Read once for each manager.
    fn capabilities(&self) -> Capabilities {
        Capabilities::BASIC
    }

    /// Where this backend posts wake-ups. Read once for each manager.
    fn notices(&self) -> Option<Notices> {
        None
    }

    /// Opens or checks this runtime's connections, so that a server which fills up later cannot
    /// refuse a renewal. With [`Capabilities::prepare_renewals`], it is called on the watchdog's
    /// runtime every few seconds while locks are asked for, and no body starts until it succeeds.
    ///
    /// # Errors
    /// Any failure of the store.
    async fn prepare_renewals(&self) -> Result<(), BackendError> {
        Ok(())
    }

    /// Checks that the servers still have their data, and calls [`Notices::doubt`] if they may
    /// not. With [`Capabilities::patrol`], it is called twice a second while locks are held.
    async fn patrol(&self) {}

    /// Who holds and who awaits `key`.
    ///
    /// # Errors
    /// Any failure of the store.
    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        let _ = key;
        Err(no_inspection())
    }

    /// The keys in use that start with `prefix`, in any order. Extras and repeats are harmless.
    ///
    /// # Errors
    /// Any failure of the store.
    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        let _ = prefix;
        Err(no_inspection())
    }

    /// Takes `key` away from its holders, and says how many there were.
    ///
    /// # Errors
    /// Any failure of the store.
    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, BackendError> {
        let _ = (key, how);
        Err(no_inspection())
    }

    /// Like [`revoke`](Self::revoke), for the one holder whose fencing token is `fence`. Says
    /// whether there was one.
    ///
    /// # Errors
    /// Any failure of the store.
    async fn revoke_holder(
        &self,
        key: &str,
        fence: u64,
        how: Revocation,
    ) -> Result<bool, BackendError> {
        let _ = (key, fence, how);
        Err(BackendError::refused("this backend cannot force the release of one holder"))
    }

    /// What the store is, and which guarantees hold on it.
    ///
    /// # Errors
    /// Any failure of the store.
    async fn describe(&self) -> Result<StoreInfo, BackendError> {
        Ok(StoreInfo::new(std::any::type_name::<Self>(), []))
    }
}

pub(crate) const NO_INSPECTION: &str = "this backend does not support inspection";

fn no_inspection() -> BackendError {
    BackendError::refused(NO_INSPECTION)
}

/// What a backend supports. The manager refuses a request for anything else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// [`Mode::Shared`](super::Mode::Shared).
    pub shared: bool,
    /// [`Mode::Permits`](super::Mode::Permits).
    pub permits: bool,
    /// [`Claim::min_hold`].
    pub min_hold: bool,
    /// [`Claim::place`] and [`Mode::Observer`](super::Mode::Observer).
    pub queue: bool,
    /// [`LockBackend::inspect`], [`LockBackend::keys`] and [`LockBackend::revoke`].
    pub inspection: bool,
    /// [`Claim::predecessor`]. It is no part of [`FULL`](Self::FULL).
    pub tickets: bool,
    /// The backend wants [`LockBackend::patrol`] called.
    pub patrol: bool,
    /// The backend wants [`LockBackend::prepare_renewals`] called.
    pub prepare_renewals: bool,
    /// Leases follow tokio's pausable clock. The watchdog then runs on the first caller's runtime.
    pub virtual_time: bool,
}

impl Capabilities {
    /// Exclusive locks only.
    pub const BASIC: Self = Self {
        shared: false,
        permits: false,
        min_hold: false,
        queue: false,
        inspection: false,
        tickets: false,
        patrol: false,
        prepare_renewals: false,
        virtual_time: false,
    };

    /// Every kind of lock, the queue and inspection.
    pub const FULL: Self = Self {
        shared: true,
        permits: true,
        min_hold: true,
        queue: true,
        inspection: true,
        ..Self::BASIC
    };

    /// [`FULL`](Self::FULL) and tickets, with the patrol and the preparation that a server needs.
    pub const SERVER: Self =
        Self { tickets: true, patrol: true, prepare_renewals: true, ..Self::FULL };
}
