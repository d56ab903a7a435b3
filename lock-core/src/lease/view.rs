//! A holder's view of its lock.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use smallvec::SmallVec;

use super::hold::{Hold, Loss};
use crate::error::LossReason;

/// Marks a request, guard or lease on one key, which has a single fencing token.
#[derive(Clone, Copy, Debug)]
pub enum OneKey {}

/// Marks a request, guard or lease on any number of keys, with a fencing token for each.
#[derive(Clone, Copy, Debug)]
pub enum ManyKeys {}

/// The holds that a call runs under: its own, and those of enclosing calls that it re-entered.
#[derive(Clone, Default)]
pub(crate) struct Holds(pub(crate) SmallVec<[Arc<Hold>; 1]>);

impl Holds {
    pub(crate) fn loss(&self) -> Option<Loss> {
        let now = self.0.first()?.clock.now();
        self.0.iter().find_map(|hold| hold.loss(now))
    }

    pub(crate) async fn ended(&self) -> Loss {
        match self.0.as_slice() {
            [] => std::future::pending().await,
            [only] => only.ended().await,
            many => select_all(many.iter().map(|hold| Box::pin(hold.ended()))).await.0,
        }
    }
}

/// A view of a held lock. It is cheap to clone, and does not keep the lock alive.
pub struct Lease<K = OneKey> {
    holds: Holds,
    fence: u64,
    keys: PhantomData<K>,
}

impl Lease<OneKey> {
    /// The fencing token: above that of every earlier grant on this key, and below 2^53.
    ///
    /// Send it with each write, and have the store refuse a token below the highest it has seen.
    pub fn fence(&self) -> u64 {
        self.fence
    }
}

impl<K> Lease<K> {
    pub(crate) fn new(holds: Holds, fence: u64) -> Self {
        Self { holds, fence, keys: PhantomData }
    }

    /// The fencing token for `key`, or `None` if the lease does not cover it.
    pub fn fence_of(&self, key: &str) -> Option<u64> {
        self.holds.0.iter().find_map(|hold| hold.fence_of(key))
    }

    /// Whether the lock is still held, by the local clock. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.loss().is_none()
    }

    /// Why the lock is no longer held, if it is not.
    pub fn loss(&self) -> Option<LossReason> {
        self.holds.loss().map(|loss| loss.reason)
    }

    /// How long the lock can be relied on if no further renewal succeeds.
    pub fn remaining(&self) -> Duration {
        self.holds
            .0
            .iter()
            .map(|hold| hold.remaining(hold.clock.now()))
            .min()
            .unwrap_or(Duration::MAX)
    }

    /// Waits until the lock is no longer held, whether lost or released, and says why.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect on the lock.
    pub async fn lost(&self) -> LossReason {
        self.holds.ended().await.reason
    }
}

impl<K> Clone for Lease<K> {
    fn clone(&self) -> Self {
        Self::new(self.holds.clone(), self.fence)
    }
}

impl<K> fmt::Debug for Lease<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("held", &self.is_held()).finish_non_exhaustive()
    }
}
