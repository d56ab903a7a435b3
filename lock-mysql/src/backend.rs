//! The backend: each call goes to the shared layer's journals, under its watch on the server.

use std::fmt;
use std::sync::Arc;

use lock_core::backend::{
    Acquisition, Capabilities, Claim, Notices, PerRuntime, Release, Renewal, Revocation,
    async_trait, check_timers,
};
use lock_core::{BackendError, LockBackend, LockInfo, StoreInfo};
use lock_sql::Sweeps;
use lock_sql::records::Records;
use lock_sql::records::journal::Journaled;
use lock_sql::server::Verifier;

use crate::server::description;
use crate::server::driver::MySql;
use crate::server::pool::{Connections, Database};
use crate::store::blocked::Suspects;
use crate::store::journals::Journals;
use crate::store::scan;
use crate::table::LeaseTable;

/// Keeps locks in a table of MySQL or MariaDB. Clones share their connections.
#[derive(Clone)]
pub struct MySqlBackend(Arc<Shared>);

struct Shared {
    database: Arc<Database>,
    clients: PerRuntime<RuntimeClient>,
    suspects: Arc<Suspects>,
    sweeps: Sweeps,
}

/// What one runtime reaches the server through.
struct RuntimeClient {
    connections: Connections,
    verifier: Verifier<MySql>,
    records: Records<Journaled<Journals>>,
}

impl MySqlBackend {
    /// The table that this backend uses.
    pub fn table(&self) -> &LeaseTable {
        &self.0.database.driver.table
    }

    pub(crate) fn new(database: Database) -> Self {
        let (clients, suspects, sweeps) = Default::default();
        Self(Arc::new(Shared { database: Arc::new(database), clients, suspects, sweeps }))
    }

    pub(crate) async fn get_ready(&self) -> Result<(), BackendError> {
        check_timers()?;
        self.client().verifier.get_ready().await
    }

    fn client(&self) -> Arc<RuntimeClient> {
        let Shared { database, clients, suspects, .. } = &*self.0;
        clients.get(|| {
            let connections = Connections::new(Arc::clone(database));
            let journals = Journaled::new(Arc::new(Journals::new(&connections, suspects)));
            let records = Records::new(Arc::new(journals), &database.notices);
            RuntimeClient { verifier: Verifier::new(&connections), records, connections }
        })
    }

    async fn force(
        &self,
        key: &str,
        fence: Option<u64>,
        how: Revocation,
    ) -> Result<usize, BackendError> {
        let client = self.client();
        let holders = client.records.revoke(key, fence, how).await?;
        if holders > 0 {
            client.verifier.announce_forced(key).await;
        }
        Ok(holders)
    }
}

#[async_trait]
impl LockBackend for MySqlBackend {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        let client = self.client();
        claim.hold_back();
        let answer = client.verifier.granting(client.records.acquire(claim)).await?;
        if self.0.sweeps.is_due() {
            let connections = client.connections.clone();
            tokio::spawn(async move {
                if let Err(error) = scan::sweep(&connections).await {
                    tracing::debug!(%error, "could not remove idle rows from the lease table");
                }
            });
        }
        Ok(answer)
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        let client = self.client();
        client.verifier.holding(client.records.renew(claim)).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.client().records.release(claim).await
    }

    async fn prepare_renewals(&self) -> Result<(), BackendError> {
        self.client().verifier.prepare_renewals().await
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::SERVER
    }

    async fn patrol(&self) {
        self.client().verifier.patrol().await;
    }

    fn notices(&self) -> Option<Notices> {
        Some(self.0.database.notices.clone())
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        self.client().records.inspect(key).await
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        scan::keys(&self.client().connections, prefix).await
    }

    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, BackendError> {
        self.force(key, None, how).await
    }

    async fn revoke_holder(
        &self,
        key: &str,
        fence: u64,
        how: Revocation,
    ) -> Result<bool, BackendError> {
        Ok(self.force(key, Some(fence), how).await? > 0)
    }

    async fn describe(&self) -> Result<StoreInfo, BackendError> {
        description::describe(&self.client().connections).await
    }
}

impl fmt::Debug for MySqlBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySqlBackend").field("table", self.table()).finish_non_exhaustive()
    }
}
