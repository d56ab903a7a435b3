//! What the examples share.

use std::env::var;

use lock_core::{LockError, LockManager};

/// The store that `LOCK_URL` names, or else `REDIS_URL`.
pub fn url() -> Option<String> {
    var("LOCK_URL").or_else(|_| var("REDIS_URL")).ok()
}

/// A manager on the store at [`url`], and otherwise in memory. It says which.
///
/// # Errors
/// The store cannot be reached, or needs the `sql` or `etcd` feature.
pub async fn manager() -> Result<LockManager, LockError> {
    let backend = lock_connect::connect(url().as_deref().unwrap_or("local://")).await?;
    match url() {
        Some(_) => println!("Locks are in {}.", backend.describe().await?.name),
        None => println!("Locks are in memory, with no server. Set LOCK_URL to use a store."),
    }
    Ok(LockManager::new(backend))
}
