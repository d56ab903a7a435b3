//! What a store of journals supplies.

use std::sync::Arc;

use lock_core::BackendError;
use lock_core::backend::BatchLimits;

use super::cuts::Cuts;
use super::entry::{Body, Entry, EntryId};
use super::replay::Fold;
use crate::records::batch::{Batch, Outcomes};
use crate::records::stored::StoredCall;

/// A store that keeps a journal for each key. A key that it lacks has an empty one.
pub trait JournalStore: Send + Sync + 'static {
    /// As for a [`RecordStore`](crate::records::RecordStore::LIMITS).
    const LIMITS: BatchLimits;

    /// Carries out each [`Append`] as one step. Once that is safely stored, it reads the journals back.
    fn append(&self, appends: Appends<'_>) -> impl Future<Output = Outcomes<Vec<u8>>> + Send;

    /// The journal of each key, and the store's time in microseconds since 1970.
    fn read(
        &self,
        keys: &[Arc<str>],
    ) -> impl Future<Output = Result<(Vec<Vec<u8>>, u64), BackendError>> + Send;

    /// Carries out each fold as one step. It may leave any of them undone.
    fn fold(&self, folds: &[Fold]) -> impl Future<Output = Result<(), BackendError>> + Send;

    /// A number above every token of every journal that has been deleted. The time does as well,
    /// unless the store's clock has been set back.
    fn floor(&self) -> u64;

    /// As for a [`RecordStore`](crate::records::RecordStore::trusts_handoffs).
    fn trusts_handoffs(&self) -> bool;
}

/// What to append.
#[derive(Clone, Copy, Debug)]
pub struct Appends<'a> {
    /// The calls.
    pub batch: &'a Batch,
    pub(super) id: EntryId,
    pub(super) floor: u64,
    pub(super) cuts: &'a Cuts,
}

/// A change to one journal.
#[derive(Debug)]
pub struct Append<'a> {
    /// Whose journal it is.
    pub key: &'a str,
    /// If the journal has these bytes, they and all before them go.
    pub cut: EntryId,
    /// It goes at the end, after the store's time in UTC as `2027-01-31 23:59:59.000000`.
    pub entry: Vec<u8>,
}

impl<'a> Appends<'a> {
    /// One for each of [`Batch::keys`].
    pub fn entries(self) -> impl Iterator<Item = Append<'a>> {
        let Self { batch, id, floor, cuts } = self;
        batch.keys().map(move |key| {
            let body = Body::Calls { floor, calls: key.calls().map(StoredCall::from).collect() };
            let (key, entry) = (key.key(), Entry { stamp: &[], body, id }.to_bytes());
            // No journal has the new id yet.
            Append { key, cut: cuts.take(key).unwrap_or(id), entry }
        })
    }
}
