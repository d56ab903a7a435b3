//! Lets a grant or a renewal count only if it came from a settled server that is still the primary.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::monitor::{Closed, Incarnation};
use lock_core::backend::{BatchLimits, Batcher, announce, uptime};
use parking_lot::Once;

use super::database::Database;
use super::driver::Driver;
use super::pool::Connections;
use super::survey::{MOST_STEPS, probe};
use crate::limits::USUAL_PATIENCE;

/// Short enough to replace a half-open connection within the restart grace.
const PATROL_PATIENCE: Duration = Duration::from_millis(750);

/// Callers who need a survey at the same time share one, which outlasts their patience.
const ONE_AT_A_TIME: BatchLimits = BatchLimits::new(usize::MAX, 1);

/// Judges the calls on one runtime's connections.
pub struct Verifier<D: Driver> {
    connections: Connections<D>,
    /// Done once this runtime is known to be a watchdog's.
    renews: Once,
    surveys: Batcher<(), Result<(), BackendError>>,
}

impl<D: Driver> Verifier<D> {
    /// Its own statements use the room that is kept for renewals.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(connections: &Connections<D>) -> Self {
        let connections = connections.for_renewals();
        let own = connections.clone();
        let surveys = Batcher::spawn(ONE_AT_A_TIME, move |callers: Vec<()>| {
            let connections = own.clone();
            async move { vec![connections.survey(USUAL_PATIENCE).await; callers.len()] }
        });
        Self { connections, renews: Once::new(), surveys }
    }

    /// Connects, and waits out the server's grace.
    ///
    /// # Errors
    /// There is no connection or no table. Whatever else is amiss is left for the first lock to report.
    pub async fn get_ready(&self) -> Result<(), BackendError> {
        drop(self.connections.clone().connection().await?);
        if self.connections.survey(USUAL_PATIENCE).await.is_ok()
            && let Some(left) = self.admission().err().and_then(|closed| closed.retry_after())
        {
            tokio::time::sleep(left).await;
        }
        Ok(())
    }

    /// Runs an acquire, unless the server may not grant.
    ///
    /// # Errors
    /// It may not, or it changed meanwhile.
    pub async fn granting<T>(
        &self,
        acquire: impl Future<Output = Result<T, BackendError>>,
    ) -> Result<T, BackendError> {
        let database = &self.connections.database;
        // After a quiet spell, an open connection may lead to a server that has been replaced.
        if !database.probes.keep_up(|| self.probe()) {
            database.probes.run(self.probe()).await;
        }
        if database.health.lock().is_unknown() {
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
    ///
    /// # Errors
    /// Another server may have taken over.
    pub async fn holding<T>(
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
                    database.driver.name()
                )));
            }
        }
        if database.health.lock().monitor.connected_since() != connected_since {
            return Err(self.changed());
        }
        Ok(answer)
    }

    /// Serves [`LockBackend::prepare_renewals`](lock_core::LockBackend::prepare_renewals).
    ///
    /// # Errors
    /// This runtime has no connection that answers.
    pub async fn prepare_renewals(&self) -> Result<(), BackendError> {
        self.renews.call_once(|| self.connections.keep_room_for_renewals());
        if self.reads_the_marker().await { Ok(()) } else { self.surveys.call(()).await? }
    }

    /// Serves [`LockBackend::patrol`](lock_core::LockBackend::patrol).
    pub async fn patrol(&self) {
        self.connections.database.probes.keep_up(|| self.probe());
        self.lapse(false);
        if self.reads_the_marker().await {
            self.lapse(true);
        } else {
            // A restart shows first as a broken connection, and holders must hear of it soon.
            let _ = self.surveys.call(()).await;
        }
    }

    /// Has every process check its leases on `key` at its next patrol, if that can be done soon.
    pub async fn announce_forced(&self, key: &str) {
        let Database { health, driver, .. } = &*self.connections.database;
        let telling = async {
            for _ in 0..MOST_STEPS {
                let (old, new) = {
                    let monitor = &health.lock().monitor;
                    (monitor.marker().to_vec(), monitor.announcement(key))
                };
                if let Some(new) = new {
                    let session = self.connections.connection_within(USUAL_PATIENCE).await?;
                    let replace = async {
                        Ok((driver.replace_marker(&session, Some(&old), &new).await?, None))
                    };
                    if self.connections.run(&session, USUAL_PATIENCE, replace).await? {
                        break;
                    }
                }
                self.surveys.call(()).await??;
            }
            Ok(())
        };
        announce(telling).await;
    }

    async fn reads_the_marker(&self) -> bool {
        let Ok(session) = self.connections.connection_within(PATROL_PATIENCE).await else {
            return false;
        };
        let driver = &self.connections.database.driver;
        let glance = async { Ok(((), Some(driver.glance(&session).await?))) };
        self.connections.run(&session, PATROL_PATIENCE, glance).await.is_ok()
    }

    fn lapse(&self, answered: bool) {
        let database = &self.connections.database;
        let lapse = database.health.lock().lapse(answered, uptime());
        lapse.inspect(|&doubt| database.notices.doubt(doubt, |_| true));
    }

    fn admission(&self) -> Result<Incarnation, BackendError> {
        let admission = self.connections.database.health.lock().monitor.admission(uptime());
        admission.map_err(|closed| closed.into_error(&self.connections.database.driver.name()))
    }

    fn changed(&self) -> BackendError {
        Closed::Unknown.into_error(&self.connections.database.driver.name()).with_effect()
    }

    fn probe(&self) -> Pin<Box<dyn Future<Output = bool> + Send>> {
        Box::pin(probe(Arc::clone(&self.connections.database)))
    }
}

impl<D: Driver> fmt::Debug for Verifier<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}
