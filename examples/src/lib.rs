//! What the examples share.

use lock_core::{LockError, LockManager};
use lock_redis::RedisBackend;
use lock_testkit::MemoryBackend;

/// A manager on Redis if `REDIS_URL` is set, and otherwise in memory. It says which.
///
/// # Errors
/// Redis cannot be reached.
pub async fn manager() -> Result<LockManager, LockError> {
    if let Ok(url) = std::env::var("REDIS_URL") {
        println!("Locks are in Redis, at REDIS_URL.");
        return Ok(LockManager::new(RedisBackend::connect(url).await?));
    }
    println!("Locks are in memory, with no server. Set REDIS_URL to use Redis.");
    Ok(LockManager::new(MemoryBackend::new()))
}
