//! Sends requests on the shared layer's pool.

use lock_core::BackendError;
use lock_sql::USUAL_PATIENCE;

use super::driver::MySql;
use super::session::Reply;

pub(crate) type Connections = lock_sql::server::Connections<MySql>;
pub(crate) type Database = lock_sql::server::Database<MySql>;
pub(crate) type Pooled = lock_sql::server::Pooled<MySql>;

/// For statements that no lease rests on.
pub(crate) async fn query(connections: &Connections, sql: &str) -> Result<Reply, BackendError> {
    let session = connections.connection_within(USUAL_PATIENCE).await?;
    connections.run(&session, USUAL_PATIENCE, async { Ok((session.query(sql).await?, None)) }).await
}
