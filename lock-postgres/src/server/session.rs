//! One open connection, which leads to one server or one pooler for as long as it lasts.

use lock_core::BackendError;
use lock_core::backend::OwnerToken;
use lock_sql::server::Failure;
use tokio_postgres::{Client, Row};
use tokio_util::task::AbortOnDropHandle;

use super::statements::{Parameter, Statements};
use crate::connection::connector::{Connector, NoConnection};
use crate::error;
use crate::table::LeaseTable;

pub(crate) struct Session {
    pub(crate) client: Client,
    /// A silent server would otherwise keep it waiting for ever.
    driver: AbortOnDropHandle<()>,
    /// A comment that begins each statement, by which it is found on the server, even through a pooler.
    pub(crate) tag: String,
    statements: Statements,
}

impl Session {
    pub(crate) async fn open(connector: &Connector) -> Result<Self, NoConnection> {
        let (client, driver) = connector.connect(|_| {}).await?;
        Ok(Self {
            client,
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
    ) -> Result<Vec<Row>, Failure> {
        loop {
            match self.statements.query(&self.client, &self.tag, sql, parameters).await {
                Err(cause) if error::is_collision(&cause) => {}
                outcome => return outcome.map_err(|cause| error::failure(&cause)),
            }
        }
    }

    /// Whether a statement can follow another without waiting for its answer.
    pub(crate) fn pipelines(&self) -> bool {
        self.statements.is_direct()
    }

    pub(crate) async fn prepare(
        &self,
        table: &LeaseTable,
        create: bool,
    ) -> Result<(), BackendError> {
        let turn = self.statements.turn(&self.client).await;
        let turn = turn.map_err(|cause| error::of_statement(&cause))?;
        table.prepare(&self.client, create).await.map(|()| turn.finish())
    }

    pub(crate) async fn close(self) {
        let Self { client, driver, .. } = self;
        drop(client);
        let _ = driver.await;
    }
}
