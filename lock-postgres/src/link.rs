//! One runtime's pool of connections, and how a statement is sent on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool_postgres::{Object, Pool, PoolError, QueueMode};
use lock_core::BackendError;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use crate::connector::Connector;
use crate::error;
use crate::table::LeaseTable;

/// For work that no claim sets a limit to.
pub(crate) const USUAL_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// What the links of one backend have in common.
pub(crate) struct Database {
    pub(crate) connector: Connector,
    pub(crate) table: LeaseTable,
    pub(crate) create_table: bool,
    pub(crate) pool_size: usize,
    pub(crate) prepared: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) database: Arc<Database>,
    pool: Pool,
    /// Lets one connection attempt outlast its caller. More could fill the pool during an outage.
    straggler: Arc<Semaphore>,
}

impl Link {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        let pool = Pool::builder(database.connector.manager())
            .max_size(database.pool_size)
            .queue_mode(QueueMode::Lifo)
            .build()
            .expect("a pool without timeouts always builds");
        Self { database, pool, straggler: Arc::new(Semaphore::new(1)) }
    }

    /// Runs one statement as a transaction of its own, unnamed so that it passes through a pooler.
    pub(crate) async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
        patience: Duration,
    ) -> Result<Vec<Row>, BackendError> {
        let began = Instant::now();
        let client = self.connection_within(patience).await?;
        // The connection gets the whole of `patience`, however long it took to come by.
        let silent_at = Instant::now() + patience;
        let failure = loop {
            match timeout_at(silent_at, client.query_typed(sql, parameters)).await {
                Ok(Ok(rows)) => return Ok(rows),
                Ok(Err(cause)) if error::is_collision(&cause) && began.elapsed() < patience => {}
                Ok(Err(cause)) if error::spoils_connection(&cause) => {
                    break error::of_statement(&cause);
                }
                Ok(Err(cause)) => return Err(error::of_statement(&cause)),
                Err(_) => break BackendError::new(self.silence(patience)),
            }
        };
        // What broke this connection has most likely broken the idle ones too.
        drop(Object::take(client));
        self.pool.retain(|_, _| false);
        Err(failure)
    }

    /// A connection to a server that has the table.
    pub(crate) async fn connection(self) -> Result<Object, BackendError> {
        let Database { connector, table, create_table, prepared, .. } = &*self.database;
        let limit = connector.timeout();
        let too_slow = |_| BackendError::unavailable(self.silence(limit));
        let pooled = timeout(limit, self.pool.get()).await.map_err(too_slow)?;
        let client = pooled.map_err(|cause| match cause {
            PoolError::Backend(cause) => error::of_connecting(&connector.servers(), &cause),
            other => BackendError::unavailable(other.to_string()),
        })?;
        if !prepared.load(Ordering::Relaxed) {
            let outcome = timeout(limit, table.prepare(&client, *create_table)).await;
            if let Err(failure) = outcome.map_err(too_slow).flatten() {
                drop(Object::take(client));
                return Err(error::without_effect(failure));
            }
            prepared.store(true, Ordering::Relaxed);
        }
        Ok(client)
    }

    async fn connection_within(&self, patience: Duration) -> Result<Object, BackendError> {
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
    fn silence(&self, limit: Duration) -> String {
        let servers = self.database.connector.servers();
        format!("PostgreSQL at {servers} did not answer within {limit:.1?}")
    }
}
