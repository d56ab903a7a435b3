//! Lets a grant or a renewal count only if it came from a settled server that is still the primary.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use lock_core::BackendError;
use lock_core::backend::monitor::{Closed, Incarnation};
use lock_core::backend::{BatchLimits, Batcher, uptime};
use tokio_postgres::types::Type;

use super::pool::{Connections, USUAL_PATIENCE};
use super::survey::{MOST_STEPS, WRITE, probe};

/// Short enough to replace a half-open connection within the restart grace.
const PATROL_PATIENCE: Duration = Duration::from_millis(750);

/// Callers who need a survey at the same time share one, which outlasts their patience.
const ONE_AT_A_TIME: BatchLimits = BatchLimits { size: usize::MAX, in_flight: 1 };

/// Judges the calls on one runtime's connections.
pub(crate) struct Verifier {
    connections: Connections,
    surveys: Batcher<(), Result<(), BackendError>>,
}

impl Verifier {
    pub(crate) fn new(connections: &Connections) -> Self {
        let own = connections.clone();
        let surveys = Batcher::spawn(ONE_AT_A_TIME, move |callers: Vec<()>| {
            let connections = own.clone();
            async move { vec![connections.survey(USUAL_PATIENCE).await; callers.len()] }
        });
        Self { connections: connections.clone(), surveys }
    }

    /// Waits out the server's grace. Whatever is amiss is left for the first lock to report.
    pub(crate) async fn await_opening(&self) {
        if self.connections.survey(USUAL_PATIENCE).await.is_ok()
            && let Some(left) = self.admission().err().and_then(|closed| closed.retry_after())
        {
            tokio::time::sleep(left).await;
        }
    }

    /// Runs an acquire, unless the server may not grant.
    pub(crate) async fn granting<T>(
        &self,
        acquire: impl Future<Output = Result<T, BackendError>>,
    ) -> Result<T, BackendError> {
        let database = &self.connections.database;
        // After a quiet spell, an open connection may lead to a server that has been replaced.
        if !database.probes.keep_up(|| self.probe()) {
            database.probes.run(self.probe()).await;
        }
        if database.health.lock().monitor.is_unknown() {
            self.surveys.call(()).await??;
        }
        let asked_under = self.admission()?;
        let answer = self.holding(acquire).await?;
        match self.admission() {
            Ok(now) if now == asked_under => Ok(answer),
            Ok(_) => Err(self.changed()),
            Err(closed) => Err(closed.with_effect()),
        }
    }

    /// Runs a call that gives or extends a lease.
    pub(crate) async fn holding<T>(
        &self,
        call: impl Future<Output = Result<T, BackendError>>,
    ) -> Result<T, BackendError> {
        let database = &self.connections.database;
        let connected_since = database.health.lock().monitor.connected_since();
        let answer = call.await?;
        let is_backed = || database.health.lock().backs_a_lease(uptime());
        if !is_backed() {
            database.probes.run(self.probe()).await;
            if !is_backed() {
                return Err(BackendError::new(format!(
                    "{} has a standby that may have been promoted, and no new connection reaches it",
                    database.name()
                )));
            }
        }
        if database.health.lock().monitor.connected_since() != connected_since {
            return Err(self.changed());
        }
        Ok(answer)
    }

    /// Makes sure that this runtime has a connection that answers. An idle one may have gone stale.
    pub(crate) async fn glance(&self) -> Result<(), BackendError> {
        if self.reads_the_marker().await { Ok(()) } else { self.surveys.call(()).await? }
    }

    pub(crate) async fn patrol(&self) {
        self.connections.database.probes.keep_up(|| self.probe());
        self.lapse(false);
        if self.reads_the_marker().await {
            self.lapse(true);
        } else {
            // A restart shows first as a broken connection, and holders must hear of it soon.
            let _ = self.surveys.call(()).await;
        }
    }

    async fn reads_the_marker(&self) -> bool {
        let sql = self.connections.database.table.render("SELECT {marker}");
        self.connections.query(&sql, &[], PATROL_PATIENCE).await.is_ok()
    }

    /// Has every process check its leases on `key` at its next patrol.
    pub(crate) async fn announce_forced(&self, key: &str) -> Result<(), BackendError> {
        let database = &self.connections.database;
        for _ in 0..MOST_STEPS {
            let (old, new) = {
                let monitor = &database.health.lock().monitor;
                (monitor.marker().to_vec(), monitor.announcement(key).map(String::into_bytes))
            };
            let change = [(&old as _, Type::BYTEA), (&new as _, Type::BYTEA)];
            let sql = database.table.render(WRITE);
            if new.is_some()
                && !self.connections.query(&sql, &change, USUAL_PATIENCE).await?.is_empty()
            {
                break;
            }
            self.surveys.call(()).await??;
        }
        Ok(())
    }

    fn lapse(&self, answered: bool) {
        let database = &self.connections.database;
        let lapse = database.health.lock().lapse(answered, uptime());
        lapse.inspect(|&doubt| database.notices.doubt(doubt, |_| true));
    }

    fn admission(&self) -> Result<Incarnation, BackendError> {
        let admission = self.connections.database.health.lock().monitor.admission(uptime());
        admission.map_err(|closed| closed.into_error(&self.connections.database.name()))
    }

    fn changed(&self) -> BackendError {
        Closed::Unknown.into_error(&self.connections.database.name()).with_effect()
    }

    fn probe(&self) -> BoxFuture<'static, bool> {
        Box::pin(probe(Arc::clone(&self.connections.database)))
    }
}
