//! One runtime's pool of connections, and how a statement is sent on it.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use deadpool::managed::{Object, Pool, PoolError, QueueMode};
use lock_core::BackendError;
use lock_core::backend::{LEAST_PATIENCE, uptime};
use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_postgres::Row;

use super::database::Database;
use super::overdue;
use super::pooled::Pooled;
use super::session::{Opener, StatementFailure};
use super::statements::Parameter;
use super::survey::{self, Finding};
use crate::connection::connector::NoConnection;
use crate::error;

/// For work that no claim sets a limit to.
pub(crate) const USUAL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Connections {
    pub(crate) database: Arc<Database>,
    pool: Pool<Opener>,
    /// Lets one connection attempt outlast its caller. More could fill the pool during an outage.
    straggler: Arc<Semaphore>,
    returned: Arc<Notify>,
    /// How much of the pool is open to anything but renewals.
    share: Arc<Semaphore>,
    renews: bool,
    /// The session that a renewal is using. Others follow it there rather than wait a round trip.
    renewing: Arc<Mutex<Weak<Pooled>>>,
}

impl Connections {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        let share = Arc::new(Semaphore::new(database.pool_size));
        let pool = Pool::builder(Opener(Arc::clone(&database)))
            .max_size(database.pool_size)
            .queue_mode(QueueMode::Lifo)
            .build()
            .expect("a pool without timeouts always builds");
        Self {
            database,
            pool,
            straggler: Arc::new(Semaphore::new(1)),
            returned: Arc::default(),
            share,
            renews: false,
            renewing: Arc::default(),
        }
    }

    /// The same pool, with the use of the part that is kept for renewals.
    pub(crate) fn for_renewals(&self) -> Self {
        Self { renews: true, ..self.clone() }
    }

    /// Keeps half of the pool for renewals from now on.
    pub(crate) fn keep_room_for_renewals(&self) {
        let (share, half) = (Arc::clone(&self.share), self.database.pool_size as u32 / 2);
        tokio::spawn(async move { share.acquire_many(half).await.map(SemaphorePermit::forget) });
    }

    /// Runs one statement. If it selects `{marker}`, any news in that is taken in before it returns.
    pub(crate) async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
        patience: Duration,
    ) -> Result<Vec<Row>, BackendError> {
        self.query_on(self.connection_within(patience).await?, sql, parameters, patience).await
    }

    pub(crate) async fn query_on(
        &self,
        session: Arc<Pooled>,
        sql: &str,
        parameters: &[Parameter<'_>],
        patience: Duration,
    ) -> Result<Vec<Row>, BackendError> {
        // The connection gets the whole of `patience`, however long it took to come by.
        let patience = patience.max(LEAST_PATIENCE);
        let (sent, deadline) = (uptime(), Instant::now() + patience);
        let rows = match session.query(sql, parameters, deadline).await {
            Ok(rows) => rows,
            Err(failure) => return Err(self.failure(session, failure, patience)),
        };
        let is_marked = |row: &&Row| row.columns().iter().any(|column| column.name() == "marker");
        if let Some(row) = rows.first().filter(is_marked)
            && !survey::shows_no_news(&self.database, &session, row, sent)
        {
            Box::pin(self.survey_on(session, patience)).await.map_err(BackendError::with_effect)?;
        }
        Ok(rows)
    }

    pub(crate) async fn survey(&self, patience: Duration) -> Result<(), BackendError> {
        let session = self.connection_within(patience).await?;
        self.survey_on(session, patience).await.map_err(BackendError::without_effect)
    }

    /// A connection to a server that has the table.
    pub(crate) async fn connection(self) -> Result<Pooled, BackendError> {
        let connector = &self.database.connector;
        let limit = connector.timeout();
        let too_slow = |_| BackendError::unavailable(self.silence(limit));
        let pooled = timeout(limit, self.pool.get()).await.map_err(too_slow)?;
        let session = pooled.map_err(|cause| match cause {
            PoolError::Backend(NoConnection::Driver(cause)) => {
                error::of_connecting(&connector.servers(), &cause)
            }
            PoolError::Backend(NoConnection::Unasked(error)) => error,
            other => BackendError::unavailable(other.to_string()),
        })?;
        let prepared = timeout(limit, session.prepare(&self.database)).await;
        if let Err(failure) = prepared.map_err(too_slow).flatten() {
            drop(Object::take(session));
            return Err(failure.without_effect());
        }
        Ok(Pooled::new(session, &self.returned))
    }

    async fn survey_on(
        &self,
        session: Arc<Pooled>,
        patience: Duration,
    ) -> Result<(), BackendError> {
        let name = || self.database.name();
        match survey::survey(&self.database, &session, Instant::now() + patience).await {
            Ok(Finding::Primary) => Ok(()),
            Ok(Finding::ReadOnly) => {
                self.discard_all(session);
                Err(error::read_only())
            }
            Ok(Finding::Replaced | Finding::Changing) => {
                Err(BackendError::unavailable(format!("{} changed during the call", name())))
            }
            Err(failure) => Err(self.failure(session, failure, patience)),
        }
    }

    pub(crate) async fn connection_within(
        &self,
        patience: Duration,
    ) -> Result<Arc<Pooled>, BackendError> {
        let patience = patience.max(LEAST_PATIENCE);
        if self.renews {
            let busy = self.renewing.lock().upgrade();
            if let Some(busy) = busy
                .filter(|busy| busy.is_usable(&self.database) && self.pool.status().available == 0)
            {
                return Ok(busy);
            }
            let session = Arc::new(self.soonest(patience).await?);
            if session.pipelines() {
                *self.renewing.lock() = Arc::downgrade(&session);
            }
            return Ok(session);
        }
        let deadline = Instant::now() + patience;
        let permit = timeout_at(deadline, Arc::clone(&self.share).acquire_owned()).await;
        let permit = permit.map_err(|_| BackendError::unavailable(self.silence(patience)))?;
        let mut session = self.soonest(deadline - Instant::now()).await?;
        session.permit = permit.ok();
        Ok(Arc::new(session))
    }

    /// A connection that is idle, or else whichever comes first of a new one and a busy one. A
    /// login takes several round trips, and the server may admit none.
    async fn soonest(&self, patience: Duration) -> Result<Pooled, BackendError> {
        let deadline = Instant::now() + patience;
        let mut returned = pin!(self.next_returned(self.returned.notified()));
        let mut connecting = Box::pin(self.clone().connection());
        let outcome = tokio::select! {
            biased;
            outcome = &mut connecting => return match outcome {
                Err(error) if self.pool.status().size > 0 => {
                    timeout_at(deadline - patience / 4, returned).await.unwrap_or(Err(error))
                }
                outcome => outcome,
            },
            outcome = &mut returned => outcome,
            () = sleep_until(deadline) => Err(BackendError::unavailable(self.silence(patience))),
        };
        // A login can take longer than a short lease's patience, and would then never finish.
        if let Ok(permit) = Arc::clone(&self.straggler).try_acquire_owned() {
            tokio::spawn(async move { drop((connecting.await, permit)) });
        }
        outcome
    }

    async fn next_returned(&self, first: Notified<'_>) -> Result<Pooled, BackendError> {
        first.await;
        loop {
            let returned = self.returned.notified();
            if self.pool.status().available > 0 {
                return Box::pin(self.clone().connection()).await;
            }
            returned.await;
        }
    }

    fn failure(
        &self,
        session: Arc<Pooled>,
        failure: StatementFailure,
        patience: Duration,
    ) -> BackendError {
        match failure {
            StatementFailure::Failed(cause) => {
                if error::spoils_connection(&cause) {
                    self.discard_all(session);
                }
                error::of_statement(&cause)
            }
            StatementFailure::Silence => {
                *self.renewing.lock() = Weak::new();
                self.pool.retain(|_, _| false);
                // It keeps its place in the pool meanwhile, since it keeps one on the server.
                let database = Arc::clone(&self.database);
                tokio::spawn(async move {
                    if !overdue::recover(&database, &session).await {
                        session.discard();
                    }
                });
                BackendError::new(self.silence(patience))
            }
        }
    }

    /// What broke one connection has most likely broken the idle ones too.
    fn discard_all(&self, broken: Arc<Pooled>) {
        broken.discard();
        *self.renewing.lock() = Weak::new();
        self.pool.retain(|_, _| false);
    }

    fn silence(&self, limit: Duration) -> String {
        format!("{} did not answer within {limit:.1?}", self.database.name())
    }
}
