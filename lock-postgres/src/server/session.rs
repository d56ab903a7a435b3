//! One open connection, which leads to one server or one pooler for as long as it lasts.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use lock_core::BackendError;
use lock_core::backend::{OwnerToken, uptime};
use tokio::time::{Instant, timeout_at};
use tokio_postgres::{Client, Error, Row};
use tokio_util::task::AbortOnDropHandle;

use super::database::Database;
use super::statements::{Parameter, Statements};
use crate::connection::connector::NoConnection;
use crate::error;

pub(crate) struct Session {
    pub(crate) client: Client,
    /// The uptime before it began to connect.
    pub(crate) opened: Duration,
    /// A silent server would otherwise keep it waiting for ever.
    driver: AbortOnDropHandle<()>,
    /// A comment that begins each statement, by which it is found on the server, even through a pooler.
    pub(crate) tag: String,
    statements: Statements,
}

/// Why a statement gave no rows.
pub(crate) enum StatementFailure {
    Failed(Error),
    Silence,
}

impl Session {
    pub(crate) async fn open(database: &Database) -> Result<Self, NoConnection> {
        let opened = uptime();
        let (client, driver) = database.connector.connect(|_| {}).await?;
        Ok(Self {
            client,
            opened,
            driver: AbortOnDropHandle::new(tokio::spawn(driver)),
            tag: format!("/*{}*/", OwnerToken::random()),
            statements: Statements::default(),
        })
    }

    /// Runs one statement as a transaction of its own.
    pub(crate) async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
        deadline: Instant,
    ) -> Result<Vec<Row>, StatementFailure> {
        loop {
            let query = self.statements.query(&self.client, &self.tag, sql, parameters);
            match timeout_at(deadline, query).await {
                Ok(Err(cause)) if error::is_collision(&cause) && Instant::now() < deadline => {}
                Ok(outcome) => return outcome.map_err(StatementFailure::Failed),
                Err(_) => return Err(StatementFailure::Silence),
            }
        }
    }

    pub(crate) fn is_usable(&self, database: &Database) -> bool {
        self.opened >= database.health.lock().monitor.connected_since() && !self.client.is_closed()
    }

    /// Whether a statement can follow another without waiting for its answer.
    pub(crate) fn pipelines(&self) -> bool {
        self.statements.is_direct()
    }

    /// Makes sure that the server has the table.
    pub(crate) async fn prepare(&self, database: &Database) -> Result<(), BackendError> {
        if !database.prepared.load(Ordering::Relaxed) {
            Box::pin(async {
                let turn = self.statements.turn(&self.client).await;
                let turn = turn.map_err(|cause| error::of_statement(&cause))?;
                database
                    .table
                    .prepare(&self.client, database.create_table)
                    .await
                    .map(|()| turn.finish())
            })
            .await?;
            database.prepared.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Says goodbye, which spares the server's log a line about a broken connection.
    pub(crate) async fn close(self) {
        let Self { client, driver, .. } = self;
        drop(client);
        let _ = driver.await;
    }
}

/// Makes a pool's sessions.
pub(crate) struct Opener(pub(crate) Arc<Database>);

impl Manager for Opener {
    type Type = Session;
    type Error = NoConnection;

    async fn create(&self) -> Result<Session, NoConnection> {
        // Boxed, since every use of the pool would otherwise carry it.
        Box::pin(Session::open(&self.0)).await
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<NoConnection> {
        if !session.is_usable(&self.0) {
            return Err(RecycleError::message("closed, or leads to a server that was replaced"));
        }
        Ok(())
    }
}
