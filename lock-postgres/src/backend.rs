//! The backend: each call tries the plain form first, and otherwise goes to the desk.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lock_core::backend::{
    Acquisition, Capabilities, Claim, Notices, PerRuntime, Release, Renewal, Revocation,
    async_trait,
};
use lock_core::{BackendError, LockBackend, LockInfo, Mode};
use tokio_postgres::types::Type;

use crate::batch::{Batches, random_id};
use crate::builder::PostgresBackendBuilder;
use crate::database::Database;
use crate::desk::{Desk, Reach};
use crate::error;
use crate::general::{Errand, Load};
use crate::link::{Link, USUAL_PATIENCE};
use crate::plain;
use crate::record::Record;
use crate::table::LeaseTable;
use crate::verdict::Judge;

/// The manager's own limit. A key too long for the index would fail its whole batch.
const LONGEST_KEY: usize = 2048;

const SWEEP_PERIOD: Duration = Duration::from_secs(60);

/// Keeps locks in a PostgreSQL table. Clones share their connections.
#[derive(Clone)]
pub struct PostgresBackend(Arc<Shared>);

struct Shared {
    database: Arc<Database>,
    lanes: PerRuntime<Lane>,
    id: i64,
    swept: Mutex<Option<Instant>>,
}

/// What one runtime reaches the server through.
struct Lane {
    link: Link,
    judge: Judge,
    acquires: Batches<plain::Acquire>,
    renewals: Batches<plain::Renew>,
    releases: Batches<plain::Release>,
    desk: Arc<Desk>,
}

impl PostgresBackend {
    /// Connects with the default options, and creates the table if it is missing.
    ///
    /// # Errors
    /// As for [`PostgresBackendBuilder::connect`].
    ///
    /// # Cancel safety
    /// Safe: the table is created in one transaction.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, BackendError> {
        Self::builder(url).connect().await
    }

    /// Options for a backend, from a `postgres://` URL or a `host=… user=…` string.
    pub fn builder(url: impl AsRef<str>) -> PostgresBackendBuilder {
        PostgresBackendBuilder::new(crate::url::parse(url.as_ref()))
    }

    /// The table that this backend uses, for [`LeaseTable::check_lease`].
    pub fn table(&self) -> &LeaseTable {
        &self.0.database.table
    }

    pub(crate) fn new(database: Database) -> Self {
        Self(Arc::new(Shared {
            database: Arc::new(database),
            lanes: PerRuntime::default(),
            id: random_id(),
            swept: Mutex::default(),
        }))
    }

    pub(crate) async fn get_ready(&self) -> Result<(), BackendError> {
        drop(self.link().connection().await?);
        self.lane().judge.await_opening().await;
        Ok(())
    }

    fn link(&self) -> Link {
        self.lane().link.clone()
    }

    fn lane(&self) -> Arc<Lane> {
        let Shared { database, lanes, id, .. } = &*self.0;
        lanes.get(|| {
            let link = Link::new(Arc::clone(database));
            Lane {
                judge: Judge::new(&link),
                acquires: Batches::spawn(&link),
                renewals: Batches::spawn(&link),
                releases: Batches::spawn(&link),
                // Children of a fork share `id`, and must not take each other's waiters for their own.
                desk: Arc::new(Desk::new(&link, *id ^ i64::from(std::process::id()))),
                link,
            }
        })
    }

    /// Rides on acquires, so that an idle backend sends nothing.
    fn sweep_if_due(&self) {
        let Ok(mut swept) = self.0.swept.try_lock() else { return };
        if swept.is_some_and(|swept| swept.elapsed() < SWEEP_PERIOD) {
            return;
        }
        *swept = Some(Instant::now());
        let (link, sql) = (self.link(), self.table().render(include_str!("sql/sweep.sql")));
        tokio::spawn(async move {
            if let Err(error) = link.query(&sql, &[], USUAL_PATIENCE).await {
                tracing::debug!(%error, "could not remove expired rows from the lease table");
            }
        });
    }
}

#[async_trait]
impl LockBackend for PostgresBackend {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        let (lane, key, own) = (self.lane(), claim.key(), claim.clone());
        if key.len() > LONGEST_KEY {
            return Err(BackendError::refused(format!("a key has at most {LONGEST_KEY} bytes")));
        }
        let acquire = async {
            if claim.mode() != Mode::Observer
                && !lane.desk.is_keeping(key)
                && let Some(fence) = lane.acquires.call(plain::Acquire(claim.clone())).await?
            {
                return Ok(Acquisition::Granted { fence });
            }
            let patience = claim.patience();
            lane.desk.submit(key, patience, Reach::MayEvict, move |row| row.acquire(&own)).await
        };
        let answer = lane.judge.granting(acquire).await?;
        self.sweep_if_due();
        Ok(answer)
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        let (lane, key, own) = (self.lane(), claim.key(), claim.clone());
        let renew = async {
            if lane.renewals.call(plain::Renew(claim.clone())).await? {
                return Ok(Renewal::Renewed);
            }
            let patience = claim.patience();
            lane.desk.submit(key, patience, Reach::OwnLease, move |row| row.renew(&own)).await
        };
        lane.judge.holding(renew).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        let (lane, key, own) = (self.lane(), claim.key(), claim.clone());
        if claim.min_hold().is_zero()
            && !lane.desk.is_keeping(key)
            && lane.releases.call(plain::Release(claim.clone())).await?
        {
            return Ok(Release::Released);
        }
        lane.desk.submit(key, claim.patience(), Reach::MayEvict, move |row| row.release(&own)).await
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::FULL;
        capabilities.patrol = true;
        capabilities
    }

    async fn patrol(&self) {
        self.lane().judge.patrol().await;
    }

    fn notices(&self) -> Option<Notices> {
        Some(self.0.database.notices.clone())
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        let load = Load(Errand { key: key.into(), patience: USUAL_PATIENCE });
        let snapshot = self.lane().desk.loads.call(load).await?;
        Ok(Record::read(&snapshot.columns)?.state.inspect(key, snapshot.now))
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        let sql = "SELECT key FROM {table} WHERE key >= $1 AND key < $2 AND expires > {now}";
        // No UTF-8 text contains the byte 0xff.
        let (from, to) = (prefix.as_bytes(), [prefix.as_bytes(), &[0xff]].concat());
        let range = [(&from as _, Type::BYTEA), (&to as _, Type::BYTEA)];
        let rows = self.link().query(&self.table().render(sql), &range, USUAL_PATIENCE).await?;
        let keys = rows.iter().map(|row| Ok(String::from_utf8_lossy(row.try_get(0)?).into_owned()));
        keys.collect::<Result<_, _>>().map_err(|cause| error::of_statement(&cause))
    }

    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, BackendError> {
        let desk = &self.lane().desk;
        desk.submit(key, USUAL_PATIENCE, Reach::MayEvict, move |row| row.revoke(how)).await
    }
}

impl fmt::Debug for PostgresBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresBackend").field("table", self.table()).finish_non_exhaustive()
    }
}
