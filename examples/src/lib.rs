//! What the examples share.

use lock_core::{LockError, LockManager};

/// A manager on Redis if `REDIS_URL` is set, and otherwise in memory. It says which.
///
/// # Errors
/// Redis cannot be reached.
pub async fn manager() -> Result<LockManager, LockError> {
    let url = std::env::var("REDIS_URL");
    match url {
        Ok(_) => println!("Locks are in Redis, at REDIS_URL."),
        Err(_) => println!("Locks are in memory, with no server. Set REDIS_URL to use Redis."),
    }
    Ok(LockManager::new(lock_connect::connect(url.as_deref().unwrap_or("local://")).await?))
}
