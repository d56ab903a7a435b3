//! From a URL to the library under test.

use lock_core::{BackendError, LockManager};

use crate::retry::retry;

/// Sits out an outage, since a worker may start in the middle of one.
pub(crate) async fn connect(url: &str) -> Result<LockManager, BackendError> {
    retry(BackendError::is_transient, async || lock_connect::connect(url).await)
        .await
        .map(LockManager::new)
}
