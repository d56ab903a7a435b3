//! What a store of records supplies.

use std::sync::Arc;

use lock_core::backend::BatchLimits;

use super::batch::{Batch, Outcomes};
use super::record::Record;

/// A store that applies calls to the [`Record`] of each key.
pub trait RecordStore: Send + Sync + 'static {
    /// For each of a runtime's two lanes, of which one is for renewals.
    const LIMITS: BatchLimits;

    /// Whether a read shows only what is safely stored. If not, a waiter whose turn is seen to
    /// have come confirms that with a write.
    const READS_ARE_SAFE: bool;

    /// Applies the calls on each key as one step, and returns once that is safely stored.
    fn apply(&self, batch: &Arc<Batch>) -> impl Future<Output = Outcomes> + Send;

    /// The record of each key, and the store's time.
    fn read(&self, keys: Vec<Arc<str>>) -> impl Future<Output = Outcomes<(Record, u64)>> + Send;

    /// Whether the store may grant now, so that a hand-off is as good as a grant.
    fn trusts_handoffs(&self) -> bool;
}
