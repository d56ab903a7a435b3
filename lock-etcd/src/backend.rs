//! The backend: each call goes to its own runtime's client.

use std::fmt;
use std::sync::Arc;

use lock_core::backend::{
    Acquisition, Capabilities, Claim, Notices, PerRuntime, Release, Renewal, Revocation,
    async_trait, check_timers,
};
use lock_core::{BackendError, LockBackend, LockInfo, StoreInfo};

use crate::calls::client::{Client, Common};

/// Keeps locks in etcd. Clones share their connections.
#[derive(Clone)]
pub struct EtcdBackend(Arc<Shared>);

struct Shared {
    common: Common,
    clients: PerRuntime<Client>,
}

impl EtcdBackend {
    pub(crate) fn new(common: Common) -> Self {
        Self(Arc::new(Shared { common, clients: PerRuntime::default() }))
    }

    pub(crate) async fn get_ready(&self) -> Result<(), BackendError> {
        check_timers()?;
        self.client().exchange.wait_out_grace().await
    }

    fn client(&self) -> Arc<Client> {
        self.0.clients.get(|| Client::new(&self.0.common))
    }
}

#[async_trait]
impl LockBackend for EtcdBackend {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        self.client().acquire(claim).await
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        self.client().renew(claim).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.client().release(claim).await
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::SERVER
    }

    fn notices(&self) -> Option<Notices> {
        Some(self.0.common.notices.clone())
    }

    async fn prepare_renewals(&self) -> Result<(), BackendError> {
        self.client().exchange.survey().await.map(drop)
    }

    async fn patrol(&self) {
        let client = self.client();
        match client.exchange.survey().await {
            // The cluster may have been restored meanwhile, in a way that its marker does not show.
            Ok(_) if client.session.has_reconnected() => self.0.common.notices.doubt_leases(),
            Ok(_) => {}
            Err(error) => tracing::debug!(%error, "could not look at etcd's marker"),
        }
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        self.client().inspect(key).await
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        self.client().keys(prefix).await
    }

    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, BackendError> {
        self.client().revoke(key, None, how).await
    }

    async fn revoke_holder(
        &self,
        key: &str,
        fence: u64,
        how: Revocation,
    ) -> Result<bool, BackendError> {
        Ok(self.client().revoke(key, Some(fence), how).await? > 0)
    }

    async fn describe(&self) -> Result<StoreInfo, BackendError> {
        self.client().describe().await
    }
}

impl fmt::Debug for EtcdBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = &self.0.common.settings.members;
        f.debug_struct("EtcdBackend").field("members", members).finish_non_exhaustive()
    }
}
