//! One runtime's pool of connections, and how a statement is sent on it.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Object, Pool, PoolError, QueueMode};
use lock_core::BackendError;
use lock_core::backend::uptime;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_postgres::Row;

use super::database::Database;
use super::session::{Opener, Parameter, StatementFailure};
use super::survey::{self, Finding};
use crate::error;

/// For work that no claim sets a limit to.
pub(crate) const USUAL_PATIENCE: Duration = Duration::from_secs(5);

type Pooled = Object<Opener>;

#[derive(Clone)]
pub(crate) struct Connections {
    pub(crate) database: Arc<Database>,
    pool: Pool<Opener>,
    /// Lets one connection attempt outlast its caller. More could fill the pool during an outage.
    straggler: Arc<Semaphore>,
}

impl Connections {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        let pool = Pool::builder(Opener(Arc::clone(&database)))
            .max_size(database.pool_size)
            .queue_mode(QueueMode::Lifo)
            .build()
            .expect("a pool without timeouts always builds");
        Self { database, pool, straggler: Arc::new(Semaphore::new(1)) }
    }

    /// Runs one statement. If it selects `{marker}`, any news in that is taken in before it returns.
    pub(crate) async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
        patience: Duration,
    ) -> Result<Vec<Row>, BackendError> {
        let session = self.connection_within(patience).await?;
        // The connection gets the whole of `patience`, however long it took to come by.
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
            PoolError::Backend(cause) => error::of_connecting(&connector.servers(), &cause),
            other => BackendError::unavailable(other.to_string()),
        })?;
        let prepared = timeout(limit, session.prepare(&self.database)).await;
        if let Err(failure) = prepared.map_err(too_slow).flatten() {
            drop(Object::take(session));
            return Err(failure.without_effect());
        }
        Ok(session)
    }

    async fn survey_on(&self, session: Pooled, patience: Duration) -> Result<(), BackendError> {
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

    async fn connection_within(&self, patience: Duration) -> Result<Pooled, BackendError> {
        let mut connecting = Box::pin(self.clone().connection());
        if let Ok(outcome) = timeout(patience, &mut connecting).await {
            return outcome;
        }
        // A login can take longer than a short lease's patience, and would then never finish.
        if let Ok(permit) = Arc::clone(&self.straggler).try_acquire_owned() {
            tokio::spawn(async move { drop((connecting.await, permit)) });
        }
        Err(BackendError::unavailable(self.silence(patience)))
    }

    fn failure(
        &self,
        session: Pooled,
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
                self.discard_all(session);
                BackendError::new(self.silence(patience))
            }
        }
    }

    /// What broke one connection has most likely broken the idle ones too.
    fn discard_all(&self, broken: Pooled) {
        drop(Object::take(broken));
        self.pool.retain(|_, _| false);
    }

    fn silence(&self, limit: Duration) -> String {
        format!("{} did not answer within {limit:.1?}", self.database.name())
    }
}
