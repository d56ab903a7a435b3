//! The backend: each call goes to the shared layer's records, once the file's grace is over.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lock_core::backend::Guarantee::{ExcludesOtherProcesses, SurvivesRestart, WakesWaiters};
use lock_core::backend::monitor::{Closed, judge_restart_grace};
use lock_core::backend::{
    Acquisition, Capabilities, Claim, Notices, PerRuntime, Release, Renewal, Revocation, announce,
    async_trait, check_timers,
};
use lock_core::{BackendError, LockBackend, LockInfo, StoreInfo};
use lock_sql::Sweeps;
use lock_sql::records::Records;

use crate::file::database::Database;
use crate::target::Target;
use crate::worker::Worker;

/// Keeps locks in a SQLite file. Clones share one connection.
#[derive(Clone)]
pub struct SqliteBackend(Arc<Shared>);

struct Shared {
    worker: Arc<Worker>,
    clients: PerRuntime<Records<Worker>>,
    sweeps: Sweeps,
}

impl SqliteBackend {
    pub(crate) fn new(target: Target) -> Self {
        let (clients, sweeps) = Default::default();
        Self(Arc::new(Shared { worker: Arc::new(Worker::new(target)), clients, sweeps }))
    }

    pub(crate) async fn get_ready(&self) -> Result<(), BackendError> {
        check_timers()?;
        tokio::time::sleep(self.grace_left().await?).await;
        Ok(())
    }

    async fn grace_left(&self) -> Result<Duration, BackendError> {
        loop {
            match self.0.worker.closed_for() {
                Some(left) => return Ok(left),
                None => self.0.worker.run(|_| Ok(())).await?,
            }
        }
    }

    fn records(&self) -> Arc<Records<Worker>> {
        let Shared { worker, clients, .. } = &*self.0;
        clients.get(|| Records::new(Arc::clone(worker), &worker.notices))
    }

    fn name(&self) -> String {
        format!("SQLite {} at {}", rusqlite::version(), self.0.worker.target.path.display())
    }

    async fn force(
        &self,
        key: &str,
        fence: Option<u64>,
        how: Revocation,
    ) -> Result<usize, BackendError> {
        let holders = self.records().revoke(key, fence, how).await?;
        if holders > 0 {
            announce(self.0.worker.run(Database::announce_forced)).await;
        }
        Ok(holders)
    }
}

async fn sweep(worker: Arc<Worker>) {
    let mut next = Some(Vec::new());
    while let Some(from) = next.take() {
        match worker.run(move |database| database.sweep(&from)).await {
            Ok(more) => next = more,
            Err(error) => {
                tracing::debug!(%error, "could not remove expired rows from the lock file")
            }
        }
    }
}

#[async_trait]
impl LockBackend for SqliteBackend {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        claim.hold_back();
        let require_open = |left| match left {
            Some(Duration::ZERO) => Ok(()),
            left => Err(left.map_or(Closed::Unknown, Closed::Grace).into_error(&self.name())),
        };
        require_open(Some(self.grace_left().await?))?;
        // A `min_hold` must be flushed, which a hand-off is not, so such a waiter confirms its own.
        let confirming =
            (!claim.min_hold().is_zero()).then(|| claim.with_alive_for(Duration::ZERO));
        let answer = self.records().acquire(confirming.as_ref().unwrap_or(claim)).await?;
        require_open(self.0.worker.closed_for()).map_err(BackendError::with_effect)?;
        if self.0.sweeps.is_due() {
            tokio::spawn(sweep(Arc::clone(&self.0.worker)));
        }
        Ok(answer)
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        self.records().renew(claim).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.records().release(claim).await
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::FULL;
        (capabilities.patrol, capabilities.tickets) = (true, true);
        capabilities
    }

    async fn patrol(&self) {
        if self.0.worker.run(Database::hears_of_forced).await.unwrap_or(false) {
            self.0.worker.notices.doubt_leases();
        }
    }

    fn notices(&self) -> Option<Notices> {
        Some(self.0.worker.notices.clone())
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        self.records().inspect(key).await
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        let prefix = prefix.to_owned();
        self.0.worker.run(move |database| database.keys(&prefix)).await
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
        self.grace_left().await?;
        let through_restart = judge_restart_grace(self.0.worker.target.restart_grace);
        let findings = [
            ExcludesOtherProcesses.holds("on this host, if they open the same file"),
            through_restart,
            SurvivesRestart
                .holds("each min_hold is flushed to disk, and tokens are reserved there"),
            WakesWaiters.fails("those in other processes poll the file"),
        ];
        Ok(StoreInfo::new(self.name(), findings))
    }
}

impl fmt::Debug for SqliteBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteBackend")
            .field("path", &self.0.worker.target.path)
            .finish_non_exhaustive()
    }
}
