//! Sends statements on the shared layer's pool.

use std::sync::Arc;
use std::time::Duration;

use lock_core::BackendError;
use tokio_postgres::Row;

use super::driver::{Postgres, sighting};
use super::statements::Parameter;

pub(crate) type Connections = lock_sql::server::Connections<Postgres>;
pub(crate) type Database = lock_sql::server::Database<Postgres>;
pub(crate) type Pooled = lock_sql::server::Pooled<Postgres>;

/// Runs one statement. If it selects `{marker}`, any news in that is taken in before it returns.
pub(crate) async fn query(
    connections: &Connections,
    sql: &str,
    parameters: &[Parameter<'_>],
    patience: Duration,
) -> Result<Vec<Row>, BackendError> {
    let session = connections.connection_within(patience).await?;
    query_on(connections, &session, sql, parameters, patience).await
}

pub(crate) async fn query_on(
    connections: &Connections,
    session: &Arc<Pooled>,
    sql: &str,
    parameters: &[Parameter<'_>],
    patience: Duration,
) -> Result<Vec<Row>, BackendError> {
    let statement = async {
        let rows = session.query(sql, parameters).await?;
        let is_marked = |row: &Row| row.columns().iter().any(|column| column.name() == "marker");
        let seen = rows.first().is_some_and(is_marked).then(|| sighting(&rows)).transpose()?;
        Ok((rows, seen))
    };
    connections.run(session, patience, statement).await
}
