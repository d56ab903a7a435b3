//! From a URL to the library under test.

use lock_core::{BackendError, LockManager};
use lock_postgres::PostgresBackend;
use lock_redis::RedisBackend;

use crate::retry::retry;

/// Sits out an outage, since a worker may start in the middle of one.
pub(crate) async fn connect(url: &str) -> Result<LockManager, BackendError> {
    retry(BackendError::is_transient, async || {
        if url.starts_with("postgres") {
            return Ok(LockManager::new(PostgresBackend::connect(url).await?));
        }
        Ok(LockManager::new(RedisBackend::connect(url).await?))
    })
    .await
}
