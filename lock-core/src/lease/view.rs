//! A holder's view of its lock.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::select_all;
use smallvec::SmallVec;

use super::hold::{Hold, Loss};
use super::turn::Turn;
use crate::error::LossReason;

/// Marks a request, guard or lease on one key, which has a single fencing token.
#[derive(Clone, Copy, Debug)]
pub enum OneKey {}

/// Marks a request, guard or lease on any number of keys, with a fencing token for each.
#[derive(Clone, Copy, Debug)]
pub enum ManyKeys {}

/// The holds that a call runs under: its own, and those of enclosing calls that it re-entered.
#[derive(Clone, Default)]
pub(crate) struct Holds(pub(crate) SmallVec<Arc<Hold>, 1>);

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

/// What a nested call has of the keys of enclosing calls.
pub(crate) struct Reentered {
    /// Whether it also took keys itself. Its own hold then comes first.
    pub(crate) has_own: bool,
    /// In key order, and never empty.
    pub(crate) keys: Vec<ReenteredKey>,
}

pub(crate) struct ReenteredKey {
    pub(crate) key: String,
    pub(crate) turn: Weak<Turn>,
    pub(crate) hold: Arc<Hold>,
}

/// A view of a held lock. It is cheap to clone, and does not keep the lock alive.
pub struct Lease<K = OneKey> {
    pub(crate) holds: Holds,
    pub(crate) fence: u64,
    pub(crate) reentered: Option<Arc<Reentered>>,
    /// Its body runs on after a loss, and so does what it is lent to.
    pub(crate) finishes: bool,
    keys: PhantomData<K>,
}

impl Lease<OneKey> {
    /// The fencing token: above that of every earlier grant on this key, and below 2^53.
    ///
    /// Send it with each write, and have the store refuse a token below the highest it has seen.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// The key, which for [`lock_any`](crate::LockManager::lock_any) is the one that was won.
    pub fn key(&self) -> &str {
        match (&self.reentered, self.holds.0.first()) {
            (Some(reentered), _) => &reentered.keys[0].key,
            (None, hold) => hold.map_or("", |hold| &hold.claimant.key),
        }
    }
}

impl<K> Lease<K> {
    pub(crate) fn new(holds: Holds, fence: u64) -> Self {
        Self { holds, fence, reentered: None, finishes: false, keys: PhantomData }
    }

    /// The hold of the keys that its call took from the store.
    pub(crate) fn own(&self) -> Option<&Arc<Hold>> {
        self.holds.0.first().filter(|_| self.reentered.as_ref().is_none_or(|it| it.has_own))
    }

    /// The keys of its call, in order. With [`skip_locked`](crate::LockRequest::skip_locked), they
    /// are those that were free.
    pub fn keys(&self) -> Vec<String> {
        let mut keys = self.own().map(|own| own.keys()).unwrap_or_default();
        keys.extend(self.reentered.iter().flat_map(|it| &it.keys).map(|it| it.key.clone()));
        keys.sort();
        keys
    }

    /// Waits until the manager is shutting down, and so waiting for this holder. It ends at once if
    /// the lock has been released.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn stop_requested(&self) {
        match self.holds.0.first().map(|hold| hold.calls()) {
            Some(Some(calls)) => calls.closed().await,
            Some(None) => {}
            None => std::future::pending().await,
        }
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
        Self { holds: self.holds.clone(), reentered: self.reentered.clone(), ..*self }
    }
}

impl<K> fmt::Debug for Lease<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("held", &self.is_held()).finish_non_exhaustive()
    }
}
