//! All that a store keeps about one key.

use std::borrow::Borrow;

use lock_core::BackendError;
use lock_core::backend::admission::{KeyState, Step};

use super::batch::{Applied, KeyCalls};
use super::call::Call;
use super::stored::{self, StoredRecord};

/// A key's holders and waiters. The default is that of a key which has none.
#[derive(Debug, Default)]
pub struct Record {
    pub(super) state: KeyState,
    /// That of its latest call. A key's time never runs back, or a call that was timed before it
    /// got its turn could shorten a lease.
    pub(super) time: u64,
    pub(super) last_number: u64,
}

impl Record {
    /// Reads what [`write`](Self::write) gave.
    ///
    /// # Errors
    /// It is damaged, or in a later format.
    pub fn read(bytes: &[u8]) -> Result<Self, BackendError> {
        let (stored, _) = stored::take::<StoredRecord<'_>>(bytes)?;
        Ok(Self::restore(stored))
    }

    /// Adds its bytes to `bytes`.
    pub fn write(&self, bytes: &mut Vec<u8>) {
        stored::put(&self.stored(), bytes);
    }

    /// Applies calls at the store's time `now`, in microseconds. New tokens and tickets are at
    /// least `floor`, which must be above all that the key had before this record was made.
    pub fn apply(&mut self, calls: KeyCalls<'_>, now: u64, floor: u64) -> Applied {
        self.apply_all(calls.calls(), now, floor)
    }

    /// When its last lease or place ends, if it has any.
    pub fn expires(&self) -> Option<u64> {
        self.state.holders().chain(self.state.waiters()).map(|entry| entry.expires).max()
    }

    /// Its highest token or ticket.
    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    pub(super) fn restore(stored: StoredRecord<'_>) -> Self {
        Self { time: stored.time, last_number: stored.last_number, state: stored.into_state() }
    }

    pub(super) fn stored(&self) -> StoredRecord<'_> {
        StoredRecord::new(&self.state, self.time, self.last_number)
    }

    pub(super) fn apply_all(
        &mut self,
        calls: impl Iterator<Item: Borrow<Call>>,
        now: u64,
        floor: u64,
    ) -> Applied {
        let Self { state, time, last_number } = self;
        *time = now.max(*time);
        let mut step = Step::new(*time, || {
            *last_number = floor.max(*last_number + 1);
            *last_number
        });
        let answers = calls.map(|call| call.borrow().apply(state, &mut step)).collect();
        let handoffs = step.handoffs.iter().map(|it| (*it, step.is_in_full(it))).collect();
        Applied { answers, handoffs }
    }
}
