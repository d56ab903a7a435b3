//! A whole backend. `cargo test --example custom_backend` runs the conformance suite on it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use lock_core::backend::{Acquisition, Claim, OwnerToken, Release, Renewal, async_trait};
use lock_core::{BackendError, LockBackend, LockError, LockManager};

type Leases = HashMap<String, (OwnerToken, Instant)>;

#[derive(Clone, Default)]
struct MapBackend {
    leases: Arc<Mutex<Leases>>,
    last_fence: Arc<AtomicU64>,
}

impl MapBackend {
    /// The leases, with the claim's key removed if its lease has run out.
    fn leases(&self, claim: &Claim) -> MutexGuard<'_, Leases> {
        let mut leases = self.leases.lock().unwrap();
        if leases.get(claim.key()).is_some_and(|(_, expires)| *expires <= Instant::now()) {
            leases.remove(claim.key());
        }
        leases
    }
}

#[async_trait]
impl LockBackend for MapBackend {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        let mut leases = self.leases(claim);
        if leases.get(claim.key()).is_some_and(|(owner, _)| *owner != claim.owner()) {
            return Ok(Acquisition::Busy);
        }
        leases.insert(claim.key().to_owned(), (claim.owner(), Instant::now() + claim.lease()));
        Ok(Acquisition::Granted { fence: self.last_fence.fetch_add(1, Ordering::SeqCst) + 1 })
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        let mut leases = self.leases(claim);
        let Some((_, expires)) =
            leases.get_mut(claim.key()).filter(|(owner, _)| *owner == claim.owner())
        else {
            return Ok(Renewal::NotHeld);
        };
        *expires = (Instant::now() + claim.ttl()).max(*expires);
        Ok(Renewal::Renewed)
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        let mut leases = self.leases(claim);
        if leases.get(claim.key()).is_none_or(|(owner, _)| *owner != claim.owner()) {
            return Ok(Release::NotHeld);
        }
        leases.remove(claim.key());
        Ok(Release::Released)
    }
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let locks = LockManager::new(MapBackend::default());
    locks
        .lock("order:7")
        .run(|lease| async move { println!("Held, with token {}.", lease.fence()) })
        .await
}

#[cfg(test)]
mod conformance {
    use lock_core::backend::Capabilities;
    use lock_testkit::conformance::Fixture;

    lock_testkit::conformance!(
        Fixture::cloning(super::MapBackend::default()).offering(Capabilities::BASIC)
    );
}
