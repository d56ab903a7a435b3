//! A lock held until a value is released or dropped.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::call::{CallSpan, Ownership, block_on};
use crate::error::{LockError, LossReason};
use crate::lease::{Holds, Lease, OneKey};
use crate::meters::Ending;

/// Holds a lock, which the watchdog renews until the guard is released or dropped.
///
/// A guard cannot stop the code that holds it. Check [`is_held`](Self::is_held) or race
/// [`lost`](Self::lost), or use [`run`](crate::LockRequest::run), which does that for you.
///
/// Dropping a guard never blocks: the watchdog releases the lock moments later.
#[must_use = "the lock is released when the guard is dropped"]
pub struct LockGuard<K = OneKey> {
    /// `None` for a call with no keys.
    pub(super) ownership: Option<Ownership>,
    fence: u64,
    pub(super) span: CallSpan,
    keys: PhantomData<K>,
}

impl LockGuard<OneKey> {
    /// The fencing token. See [`Lease::fence`].
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// The key. See [`Lease::key`].
    pub fn key(&self) -> &str {
        self.ownership.as_ref().map_or("", |ownership| &ownership.hold.claimant.key)
    }
}

impl<K> LockGuard<K> {
    pub(crate) fn new(ownership: Option<Ownership>, fence: u64, mut span: CallSpan) -> Self {
        span.if_dropped(Ending::Dropped);
        Self { ownership, fence, span, keys: PhantomData }
    }

    /// A view of the lock that can be cloned and sent elsewhere.
    pub fn lease(&self) -> Lease<K> {
        Lease::new(
            Holds(self.ownership.iter().map(|ownership| Arc::clone(&ownership.hold)).collect()),
            self.fence,
        )
    }

    /// The fencing token for `key`, or `None` if the guard does not cover it.
    pub fn fence_of(&self, key: &str) -> Option<u64> {
        self.lease().fence_of(key)
    }

    /// The keys that it holds. See [`Lease::keys`].
    pub fn keys(&self) -> Vec<String> {
        self.lease().keys()
    }

    /// Waits until the manager is shutting down, and so waiting for this guard.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn stop_requested(&self) {
        self.lease().stop_requested().await;
    }

    /// Whether the lock is still held. See [`Lease::is_held`].
    pub fn is_held(&self) -> bool {
        self.lease().is_held()
    }

    /// Waits until the lock is lost, and says why.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect on the lock.
    pub async fn lost(&self) -> LossReason {
        self.lease().lost().await
    }

    /// Releases the lock and waits for the store to confirm it.
    ///
    /// If the store fails, the work done under the lock still stands, so this succeeds. The
    /// failure is logged, and the watchdog keeps trying until the lease would have run out.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock was lost at any time while the guard lived. A forced
    /// release that the guard had not yet heard of took nothing away, and is no error.
    ///
    /// # Cancel safety
    /// If the future is dropped, the watchdog finishes the release.
    pub async fn release(mut self) -> Result<(), LockError> {
        let loss = match &mut self.ownership {
            Some(ownership) => ownership.release(ownership.hold.clock.now()).await,
            None => None,
        };
        self.span.finish(if loss.is_some() { Ending::Lost } else { Ending::Ok });
        loss.map_or(Ok(()), |loss| Err(loss.into_error(true)))
    }
}

impl<K: Send + 'static> LockGuard<K> {
    /// [`release`](Self::release) for a plain thread, which it blocks.
    ///
    /// # Errors
    /// As for [`release`](Self::release).
    pub fn release_blocking(mut self) -> Result<(), LockError> {
        let Some(ownership) = &self.ownership else {
            self.span.finish(Ending::Ok);
            return Ok(());
        };
        if let Some(loss) = ownership.hold.inherited() {
            return Err(loss.into_error(true));
        }
        block_on(&Arc::clone(&ownership.manager), self.release())?
    }
}

impl<K> fmt::Debug for LockGuard<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard").field("held", &self.is_held()).finish_non_exhaustive()
    }
}
