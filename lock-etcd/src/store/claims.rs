//! The entry that each of this process's claims had when it was last seen.
//!
//! It only saves a read. Every write tests the value that it replaces.

use std::sync::Arc;
use std::time::Duration;

use lock_core::backend::{Claim, OwnerToken, Sweeper, uptime};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::format::entry::Entry;

/// How long a claim is remembered after its last call. Some, such as a ticket's, are never released.
const MEMORY: Duration = Duration::from_mins(1);

const KEPT_WHEN_IDLE: usize = 1024;

#[derive(Default)]
pub(crate) struct Claims(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_owner: FxHashMap<OwnerToken, Known>,
    sweeper: Sweeper,
}

struct Known {
    entry: Option<Arc<Entry>>,
    forget_at: Duration,
}

pub(crate) enum Recall {
    /// It has sent nothing yet.
    New,
    /// Only the store can tell.
    Unsure,
    Had(Arc<Entry>),
}

impl Claims {
    /// From now on the claim is known, and `Unsure` until an entry is noted.
    pub(crate) fn recall(&self, claim: &Claim) -> Recall {
        let (owner, now) = (claim.owner(), uptime());
        let forget_at = now + MEMORY;
        let Table { by_owner, sweeper } = &mut *self.0.lock();
        if let Some(known) = by_owner.get_mut(&owner) {
            known.forget_at = forget_at;
            return known.entry.clone().map_or(Recall::Unsure, Recall::Had);
        }
        sweeper.sweep(by_owner, |known| now < known.forget_at);
        by_owner.insert(owner, Known { entry: None, forget_at });
        if claim.is_new() { Recall::New } else { Recall::Unsure }
    }

    /// Says whether the entry is of a known claim.
    pub(crate) fn note(&self, entry: &Arc<Entry>) -> bool {
        let mut table = self.0.lock();
        let Some(known) = entry.owner().and_then(|owner| table.by_owner.get_mut(&owner)) else {
            return false;
        };
        if known.entry.as_ref().is_none_or(|old| old.modified < entry.modified) {
            known.entry = Some(Arc::clone(entry));
        }
        true
    }

    pub(crate) fn knows(&self, entry: &Entry) -> bool {
        entry.owner().is_some_and(|owner| self.0.lock().by_owner.contains_key(&owner))
    }

    /// Makes a claim `Unsure` again.
    pub(crate) fn doubt(&self, owner: OwnerToken) {
        self.0.lock().by_owner.entry(owner).and_modify(|known| known.entry = None);
    }

    pub(crate) fn forget(&self, owner: OwnerToken) -> Option<Arc<Entry>> {
        let by_owner = &mut self.0.lock().by_owner;
        if by_owner.len() < by_owner.capacity() / 8 {
            by_owner.shrink_to(KEPT_WHEN_IDLE);
        }
        by_owner.remove(&owner)?.entry
    }
}
