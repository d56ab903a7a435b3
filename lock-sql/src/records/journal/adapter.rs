//! Makes a store of journals into one of records.

use std::sync::Arc;

use lock_core::backend::{BatchLimits, OwnerToken};
use tokio::sync::Semaphore;

use super::cuts::Cuts;
use super::replay::{Fold, Replay};
use super::store::{Appends, JournalStore};
use crate::records::batch::{Batch, Outcomes};
use crate::records::record::Record;
use crate::records::store::RecordStore;

/// A [`RecordStore`] that keeps journals in `J`, and folds them as they grow.
#[derive(Debug)]
pub struct Journaled<J> {
    store: Arc<J>,
    cuts: Cuts,
    /// Folds that find it taken are dropped, since the key's next call makes a better one.
    folding: Arc<Semaphore>,
}

impl<J: JournalStore> Journaled<J> {
    /// Wraps `store`.
    pub fn new(store: Arc<J>) -> Self {
        Self { store, cuts: Cuts::default(), folding: Arc::new(Semaphore::new(1)) }
    }

    async fn fold(&self, folds: Vec<Fold>) {
        // A process that exits at once, or is always folding, must not leave a journal to grow.
        let is_urgent = folds.iter().any(|fold| fold.is_urgent);
        let (store, turn) =
            (Arc::clone(&self.store), Arc::clone(&self.folding).try_acquire_owned());
        let has_turn = turn.is_ok();
        let folding = async move {
            if let Err(error) = store.fold(&folds).await {
                tracing::debug!(%error, "could not shorten some rows of the lease table");
            }
            drop(turn);
        };
        if is_urgent {
            folding.await;
        } else if has_turn {
            tokio::spawn(folding);
        }
    }
}

impl<J: JournalStore> RecordStore for Journaled<J> {
    const LIMITS: BatchLimits = J::LIMITS;

    // A server may show a commit before it has flushed it.
    const READS_ARE_SAFE: bool = false;

    async fn apply(&self, batch: &Arc<Batch>) -> Outcomes {
        let id = u128::from(OwnerToken::random()).to_be_bytes();
        let journals = self
            .store
            .append(Appends { batch, id, floor: self.store.floor(), cuts: &self.cuts })
            .await?;
        let mut folds = Vec::new();
        let outcomes = batch.keys().zip(journals).map(|(key, journal)| {
            let journal = journal?;
            let mut replay = Replay::new(&journal);
            let applied = replay.through(id)?;
            replay.cut.inspect(|&cut| self.cuts.keep(key.key(), cut));
            folds.extend(replay.fold(key.key()));
            Ok(applied)
        });
        let outcomes = outcomes.collect();
        // Renewals have no time to spare.
        folds.iter_mut().for_each(|fold| fold.is_urgent &= !batch.renews());
        if !folds.is_empty() {
            self.fold(folds).await;
        }
        Ok(outcomes)
    }

    async fn read(&self, keys: Vec<Arc<str>>) -> Outcomes<(Record, u64)> {
        let (journals, now) = self.store.read(&keys).await?;
        Ok(journals.iter().map(|journal| Ok((Replay::whole(journal)?.record, now))).collect())
    }

    fn trusts_handoffs(&self) -> bool {
        self.store.trusts_handoffs()
    }
}
