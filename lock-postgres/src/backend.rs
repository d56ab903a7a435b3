//! The backend: each call tries the fast path first, and otherwise applies the whole rule.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lock_core::backend::{
    Acquisition, Capabilities, Claim, Notices, PerRuntime, Priority, Release, Renewal, Revocation,
    async_trait, check_timers,
};
use lock_core::{BackendError, LockBackend, LockInfo, Mode, StoreInfo};
use lock_sql::server::Verifier;
use lock_sql::{Sweeps, USUAL_PATIENCE, check_key, key_range};
use tokio::sync::Semaphore;
use tokio_postgres::types::Type;

use crate::error;
use crate::server::description;
use crate::server::driver::Postgres;
use crate::server::pool::{Connections, Database, query};
use crate::store::batch::Batches;
use crate::store::contended::{ContendedKeys, Hints};
use crate::store::fast_path;
use crate::store::numbers::random_id;
use crate::table::LeaseTable;

/// A renewal with less patience than this has no time to find that the fast path does not apply.
const HURRIED: Duration = Duration::from_secs(1);

/// How many of those skip it at once, since the whole rule costs the server far more.
const MOST_HURRIED: usize = 64;

/// Keeps locks in a PostgreSQL table. Clones share their connections.
#[derive(Clone)]
pub struct PostgresBackend(Arc<Shared>);

struct Shared {
    database: Arc<Database>,
    clients: PerRuntime<RuntimeClient>,
    hints: Arc<Hints>,
    id: i64,
    sweeps: Sweeps,
}

/// What one runtime reaches the server through.
struct RuntimeClient {
    connections: Connections,
    verifier: Verifier<Postgres>,
    acquires: Batches<fast_path::Acquire>,
    renewals: Batches<fast_path::Renew>,
    releases: Batches<fast_path::Release>,
    contended: ContendedKeys,
    hurried: Semaphore,
}

impl PostgresBackend {
    /// The table that this backend uses, for [`LeaseTable::check_lease`].
    pub fn table(&self) -> &LeaseTable {
        &self.0.database.driver.table
    }

    pub(crate) fn new(database: Database) -> Self {
        Self(Arc::new(Shared {
            database: Arc::new(database),
            clients: PerRuntime::default(),
            hints: Arc::default(),
            id: random_id(),
            sweeps: Sweeps::default(),
        }))
    }

    pub(crate) async fn get_ready(&self) -> Result<(), BackendError> {
        check_timers()?;
        self.client().verifier.get_ready().await
    }

    fn connections(&self) -> Connections {
        self.client().connections.clone()
    }

    fn client(&self) -> Arc<RuntimeClient> {
        let Shared { database, clients, hints, id, .. } = &*self.0;
        clients.get(|| {
            let connections = Connections::new(Arc::clone(database));
            RuntimeClient {
                hurried: Semaphore::new(MOST_HURRIED),
                verifier: Verifier::new(&connections),
                acquires: Batches::spawn(&connections),
                renewals: Batches::spawn(&connections.for_renewals()),
                releases: Batches::spawn(&connections),
                // Children of a fork share `id`, and must not take each other's waiters for their own.
                contended: ContendedKeys::new(
                    &connections,
                    hints,
                    *id ^ i64::from(std::process::id()),
                ),
                connections,
            }
        })
    }

    async fn force(
        &self,
        key: &str,
        fence: Option<u64>,
        how: Revocation,
    ) -> Result<usize, BackendError> {
        let client = self.client();
        let holders = client.contended.revoke(key, fence, how).await?;
        if holders > 0 {
            client.verifier.announce_forced(key).await;
        }
        Ok(holders)
    }

    fn sweep(&self) {
        let (connections, sql) =
            (self.connections(), self.table().render(include_str!("sql/sweep.sql")));
        tokio::spawn(async move {
            if let Err(error) = query(&connections, &sql, &[], USUAL_PATIENCE).await {
                tracing::debug!(%error, "could not remove expired rows from the lease table");
            }
        });
    }
}

#[async_trait]
impl LockBackend for PostgresBackend {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        let (client, key) = (self.client(), claim.key());
        check_key(key)?;
        claim.hold_back();
        let acquire = async {
            // A whole batch is late together, and the rule for each would make it later still.
            if let Some(fence) = claim.late_grant()
                && client.renewals.call(fast_path::Renew(claim.with_ttl(claim.lease()))).await?
            {
                return Ok(Acquisition::Granted { fence });
            }
            let mut may_be_free = claim.mode() != Mode::Observer
                && claim.predecessor().is_none()
                && claim.is_new()
                && !client.contended.has(key);
            loop {
                let insert = || {
                    client.acquires.call_as(Priority::of(claim), fast_path::Acquire(claim.clone()))
                };
                if may_be_free && let Some(fence) = insert().await? {
                    return Ok(Acquisition::Granted { fence });
                }
                // Boxed, to keep the usual call's future small.
                if let Some(answer) = Box::pin(client.contended.acquire(claim)).await? {
                    return Ok(answer);
                }
                may_be_free = true;
            }
        };
        let answer = client.verifier.granting(acquire).await?;
        if self.0.sweeps.is_due() {
            self.sweep();
        }
        Ok(answer)
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        let client = self.client();
        let renew = async {
            let hurried = client.hurried.try_acquire().ok().filter(|_| claim.patience() < HURRIED);
            if hurried.is_none()
                && !client.contended.has(claim.key())
                && client.renewals.call(fast_path::Renew(claim.clone())).await?
            {
                return Ok(Renewal::Renewed);
            }
            client.contended.renew(claim).await
        };
        client.verifier.holding(renew).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        let client = self.client();
        if claim.min_hold().is_zero()
            && !client.contended.has(claim.key())
            && client.releases.call(fast_path::Release(claim.clone())).await?
        {
            return Ok(Release::Released);
        }
        Box::pin(client.contended.release(claim)).await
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
        self.client().contended.inspect(key).await
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        let sql = "SELECT key FROM {table} WHERE key >= $1 AND key < $2 AND expires > {now}";
        let (from, to) = key_range(prefix);
        let range = [(&from as _, Type::BYTEA), (&to as _, Type::BYTEA)];
        let rows =
            query(&self.connections(), &self.table().render(sql), &range, USUAL_PATIENCE).await?;
        let keys = rows.iter().map(|row| Ok(String::from_utf8_lossy(row.try_get(0)?).into_owned()));
        keys.collect::<Result<_, _>>().map_err(|cause| error::of_statement(&cause))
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
        description::describe(&self.connections()).await
    }
}

impl fmt::Debug for PostgresBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresBackend").field("table", self.table()).finish_non_exhaustive()
    }
}
