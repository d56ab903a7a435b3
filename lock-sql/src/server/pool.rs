//! One runtime's pool of connections, and how a statement is sent on it.

use std::fmt;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use deadpool::managed::{Object, Pool, PoolError, QueueMode, Status};
use lock_core::BackendError;
use lock_core::backend::{LEAST_PATIENCE, uptime};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::database::Database;
use super::driver::{Driver, Failure, Sighting};
use super::line::{Line, Place};
use super::overdue;
use super::pooled::Pooled;
use super::session::Opener;
use super::survey;

/// A pool, from which renewals can have a connection whatever else goes on. Clones share it.
pub struct Connections<D: Driver> {
    /// What it connects to.
    pub database: Arc<Database<D>>,
    pool: Pool<Opener<D>>,
    /// Lets one connection attempt outlast its caller. More could fill the pool during an outage.
    straggler: Arc<Semaphore>,
    line: Arc<Line>,
    /// How much of the pool is open to anything but renewals.
    share: Arc<Semaphore>,
    renews: bool,
    /// The session that a renewal is using. Others follow it there rather than wait a round trip.
    renewing: Arc<Mutex<Weak<Pooled<D>>>>,
    pipelines: Arc<AtomicBool>,
}

impl<D: Driver> Connections<D> {
    /// An empty pool.
    pub fn new(database: Arc<Database<D>>) -> Self {
        let share = Arc::new(Semaphore::new(database.settings.pool_size));
        let pool = Pool::builder(Opener(Arc::clone(&database)))
            .max_size(database.settings.pool_size)
            .queue_mode(QueueMode::Lifo)
            .build()
            .expect("a pool without timeouts always builds");
        Self {
            database,
            pool,
            straggler: Arc::new(Semaphore::new(1)),
            line: Arc::default(),
            share,
            renews: false,
            renewing: Arc::default(),
            pipelines: Arc::default(),
        }
    }

    /// The same pool, with the use of the part that is kept for renewals.
    pub fn for_renewals(&self) -> Self {
        Self { renews: true, ..self.clone() }
    }

    /// Whether renewals have been seen to share a connection, so that more batches of them can be
    /// under way than the pool has connections.
    pub fn pipelines(&self) -> bool {
        self.pipelines.load(Ordering::Relaxed)
    }

    /// Keeps half of the pool for renewals from now on.
    pub(super) fn keep_room_for_renewals(&self) {
        let (share, half) = (Arc::clone(&self.share), self.database.settings.pool_size as u32 / 2);
        tokio::spawn(async move { share.acquire_many(half).await.map(SemaphorePermit::forget) });
    }

    /// Runs a `statement` that uses `session`. Any news in its sighting is taken in before it returns.
    ///
    /// # Errors
    /// It fails or takes too long, or the server turns out not to be the primary.
    pub async fn run<T>(
        &self,
        session: &Arc<Pooled<D>>,
        patience: Duration,
        statement: impl Future<Output = Result<(T, Option<Sighting>), Failure>>,
    ) -> Result<T, BackendError> {
        let sent = uptime();
        let (answer, seen) = self.attempt(session, patience, statement).await?;
        let is_known = |seen| survey::shows_no_news(&self.database, session.session(), &seen, sent);
        if !seen.is_none_or(is_known) {
            Box::pin(self.survey_on(session, patience)).await.map_err(BackendError::with_effect)?;
        }
        Ok(answer)
    }

    pub(super) async fn survey(&self, patience: Duration) -> Result<(), BackendError> {
        let session = self.connection_within(patience).await?;
        self.survey_on(&session, patience).await.map_err(BackendError::without_effect)
    }

    /// A connection to a server that has the table.
    pub(super) async fn connection(self) -> Result<Pooled<D>, BackendError> {
        let limit = self.database.driver.connect_timeout();
        let too_slow = |_| BackendError::unavailable(self.silence(limit));
        let pooled = timeout(limit, self.pool.get()).await.map_err(too_slow)?;
        let session = pooled.map_err(|cause| match cause {
            PoolError::Backend(error) => error,
            other => BackendError::unavailable(other.to_string()),
        })?;
        let prepared = timeout(limit, session.prepare(&self.database)).await;
        if let Err(failure) = prepared.map_err(too_slow).flatten() {
            drop(Object::take(session));
            return Err(failure.without_effect());
        }
        Ok(Pooled::new(session, &self.line))
    }

    async fn survey_on(
        &self,
        session: &Arc<Pooled<D>>,
        patience: Duration,
    ) -> Result<(), BackendError> {
        let survey = survey::survey(&self.database, session.session());
        match self.attempt(session, patience, survey).await? {
            true => Ok(()),
            false => {
                let name = self.database.driver.name();
                Err(BackendError::unavailable(format!("{name} changed during the call")))
            }
        }
    }

    /// A connection to a server that has the table.
    ///
    /// # Errors
    /// There is none in time.
    pub async fn connection_within(
        &self,
        patience: Duration,
    ) -> Result<Arc<Pooled<D>>, BackendError> {
        let due = Instant::now() + patience;
        let place = || self.line.join(self.renews, due);
        let patience = patience.max(LEAST_PATIENCE);
        if self.renews {
            let busy = self.renewing.lock().upgrade();
            if let Some(busy) = busy.filter(|busy| {
                busy.session().is_usable(&self.database) && self.pool.status().available == 0
            }) {
                return Ok(busy);
            }
            let session = Arc::new(self.soonest(&place(), patience).await?);
            if self.database.driver.pipelines(&session) {
                self.pipelines.store(true, Ordering::Relaxed);
                *self.renewing.lock() = Arc::downgrade(&session);
            }
            return Ok(session);
        }
        let deadline = Instant::now() + patience;
        let permit = timeout_at(deadline, Arc::clone(&self.share).acquire_owned()).await;
        let permit = permit.map_err(|_| BackendError::unavailable(self.silence(patience)))?;
        let mut session = self.soonest(&place(), deadline - Instant::now()).await?;
        session.permit = permit.ok();
        Ok(Arc::new(session))
    }

    /// A connection that is idle, or else whichever comes first of a new one and a busy one. A
    /// login takes several round trips, and the server may admit none.
    async fn soonest(
        &self,
        place: &Place<'_>,
        patience: Duration,
    ) -> Result<Pooled<D>, BackendError> {
        let deadline = Instant::now() + patience;
        // The pool itself would serve those who wait for it in the order in which they came.
        let turn = place.until(|is_first| match self.pool.status() {
            Status { available: 1.., .. } => is_first,
            Status { max_size, size, waiting, .. } => size + waiting < max_size,
        });
        let too_slow = |_| BackendError::unavailable(self.silence(patience));
        timeout_at(deadline, turn).await.map_err(too_slow)?;
        let mut returned = pin!(async {
            place.until(|is_first| is_first && self.pool.status().available > 0).await;
            Box::pin(self.clone().connection()).await
        });
        let mut connecting = Box::pin(self.clone().connection());
        let outcome = tokio::select! {
            biased;
            outcome = &mut connecting => return match outcome {
                Err(error) => tokio::select! {
                    biased;
                    // What ended the login may have ended the busy ones too, and then none returns.
                    () = place.until(|_| self.pool.status().size == 0) => Err(error),
                    outcome = timeout_at(deadline - patience / 4, returned) => {
                        outcome.unwrap_or(Err(error))
                    }
                },
                outcome => outcome,
            },
            outcome = &mut returned => outcome,
            () = sleep_until(deadline) => Err(BackendError::unavailable(self.silence(patience))),
        };
        // A login can take longer than a short lease's patience, and would then never finish.
        if let Ok(permit) = Arc::clone(&self.straggler).try_acquire_owned() {
            // One that began in an outage may hang, and must not keep the pool from growing after it.
            let mut opened = self.database.last_opened.subscribe();
            let overtaken_from = uptime();
            tokio::spawn(async move {
                let _permit = permit;
                tokio::select! {
                    _ = connecting => {}
                    _ = opened.wait_for(|&later| later > overtaken_from) => {}
                }
            });
        }
        outcome
    }

    async fn attempt<T>(
        &self,
        session: &Arc<Pooled<D>>,
        patience: Duration,
        statement: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, BackendError> {
        // The connection gets the whole of `patience`, however long it took to come by.
        let patience = patience.max(LEAST_PATIENCE);
        let sent = Instant::now();
        match timeout(patience, statement).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(Failure::Undone(error) | Failure::NoTable(error))) => Err(error),
            Ok(Err(Failure::Broken(error) | Failure::Unfit(error))) => {
                session.discard();
                self.discard_others(sent);
                Err(error)
            }
            Err(_) => {
                self.discard_others(sent);
                // It keeps its place in the pool meanwhile, since it keeps one on the server.
                let (database, session) = (Arc::clone(&self.database), Arc::clone(session));
                tokio::spawn(async move {
                    if !overdue::recover(&database, session.session()).await {
                        session.discard();
                    }
                });
                Err(BackendError::new(self.silence(patience)))
            }
        }
    }

    /// What broke one connection has most likely broken those that have been idle since then.
    fn discard_others(&self, since: Instant) {
        *self.renewing.lock() = Weak::new();
        self.pool.retain(|_, metrics| metrics.last_used() < since.elapsed());
    }

    fn silence(&self, limit: Duration) -> String {
        format!("{} did not answer within {limit:.1?}", self.database.driver.name())
    }
}

impl<D: Driver> Clone for Connections<D> {
    fn clone(&self) -> Self {
        Self {
            database: Arc::clone(&self.database),
            pool: self.pool.clone(),
            straggler: Arc::clone(&self.straggler),
            line: Arc::clone(&self.line),
            share: Arc::clone(&self.share),
            renews: self.renews,
            renewing: Arc::clone(&self.renewing),
            pipelines: Arc::clone(&self.pipelines),
        }
    }
}

impl<D: Driver> fmt::Debug for Connections<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connections").field("database", &self.database).finish_non_exhaustive()
    }
}
