//! How nested calls and subtasks come to use a hold.

use std::any::Any;
use std::sync::Arc;

use super::Hold;
use crate::lease::turnstile::Turnstile;
use crate::sync::{Entered, InFlight};

impl Hold {
    /// For one who has a use of the hold already.
    pub(crate) fn add_user(&self) {
        self.state.lock().users += 1;
    }

    /// Adds a user and gives its manager, unless the last has left.
    pub(crate) fn borrow<Manager: Any + Send + Sync>(&self) -> Option<Arc<Manager>> {
        let mut state = self.state.lock();
        let manager = state.in_flight.as_ref()?.owner()?;
        state.users += 1;
        Some(manager)
    }

    /// Its manager's calls, until the last user has left.
    pub(crate) fn calls(&self) -> Option<InFlight> {
        self.state.lock().in_flight.as_ref().map(Entered::count)
    }

    pub(crate) fn turnstile(&self, key: &str) -> Arc<Turnstile> {
        let mut state = self.state.lock();
        state.turnstiles.get_or_insert_default().of(key)
    }
}
