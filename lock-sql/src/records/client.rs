//! One runtime's way to a store of records.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lock_core::backend::admission::KeyState;
use lock_core::backend::{
    Acquisition, BatchLimits, Batcher, Claim, Notices, Priority, Release, Renewal, Revocation,
};
use lock_core::{BackendError, LockInfo, Mode};

use super::batch::Batch;
use super::call::{Answer, Call, Verb};
use super::record::Record;
use super::store::RecordStore;
use crate::limits::{USUAL_PATIENCE, check_key};
use crate::poller::{Lookout, Poller};

type Lane = Batcher<Call, Result<Answer, BackendError>>;

/// The calls of a [`LockBackend`](lock_core::LockBackend), with its errors. Keep one for each runtime.
pub struct Records<S> {
    calls: Lane,
    renewals: Lane,
    poller: Arc<Poller<Reader<S>>>,
}

struct Reader<S> {
    store: Arc<S>,
    reads: Batcher<Arc<str>, Result<(Record, u64), BackendError>>,
    notices: Notices,
}

impl<S: RecordStore> Records<S> {
    /// Posts its wake-ups on `notices`.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(store: Arc<S>, notices: &Notices) -> Self {
        let lane = || {
            let (store, notices) = (Arc::clone(&store), notices.clone());
            Batcher::spawn(S::LIMITS, move |calls| send(Arc::clone(&store), notices.clone(), calls))
        };
        let (calls, renewals, own) = (lane(), lane(), Arc::clone(&store));
        let limits = BatchLimits { in_flight: 1, ..S::LIMITS };
        let reads = Batcher::spawn(limits, move |keys: Vec<Arc<str>>| {
            let (store, count) = (Arc::clone(&own), keys.len());
            async move {
                let all_fail = |error: BackendError| (0..count).map(move |_| Err(error.clone()));
                store.read(keys).await.unwrap_or_else(|error| all_fail(error).collect())
            }
        });
        let reader = Reader { store, reads, notices: notices.clone() };
        Self { calls, renewals, poller: Poller::new(reader) }
    }

    /// Takes a key or a place, and looks out for a claim that has to wait.
    pub async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        claim.hold_back();
        let Answer::Acquisition(answer) = self.call(Verb::Acquire, claim).await? else {
            unreachable!("each verb has its own kind of answer")
        };
        match answer {
            Acquisition::Queued { ticket, .. } => self.poller.watch(claim, ticket),
            _ if claim.is_new() => {}
            _ => self.poller.forget(claim),
        }
        Ok(answer.notified(true))
    }

    /// Extends a lease.
    pub async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        let Answer::Renewal(answer) = self.call(Verb::Renew, claim).await? else {
            unreachable!("each verb has its own kind of answer")
        };
        Ok(answer)
    }

    /// Gives up a lease or a place.
    pub async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.poller.forget(claim);
        let Answer::Release(answer) = self.call(Verb::Release, claim).await? else {
            unreachable!("each verb has its own kind of answer")
        };
        Ok(answer)
    }

    /// Takes `key` from all its holders, or from the one whose token is `fence`, and counts them.
    pub async fn revoke(
        &self,
        key: &str,
        fence: Option<u64>,
        how: Revocation,
    ) -> Result<usize, BackendError> {
        let claim = Claim::new(key, Mode::Exclusive, Duration::ZERO).with_patience(USUAL_PATIENCE);
        let Answer::Revoked(holders) = self.call(Verb::Revoke(how, fence), &claim).await? else {
            unreachable!("each verb has its own kind of answer")
        };
        Ok(holders)
    }

    /// Who holds and who awaits `key`.
    pub async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        let (state, now) = self.poller.lookout.look(&key.into()).await?;
        Ok(state.inspect(key, now))
    }

    async fn call(&self, verb: Verb, claim: &Claim) -> Result<Answer, BackendError> {
        check_key(claim.key())?;
        let (lane, priority) = match verb {
            Verb::Acquire => (&self.calls, Priority::of(claim)),
            Verb::Renew => (&self.renewals, Priority::Holder),
            Verb::Release | Verb::Revoke(..) => (&self.calls, Priority::Holder),
        };
        lane.call_as(priority, Call { verb, claim: claim.clone() }).await?
    }
}

/// After an unknown outcome nothing is posted: the poller finds out what happened.
async fn send<S: RecordStore>(
    store: Arc<S>,
    notices: Notices,
    calls: Vec<Call>,
) -> Vec<Result<Answer, BackendError>> {
    let batch = Arc::new(Batch::new(calls));
    let outcomes = store.apply(&batch).await;
    let applied = outcomes.iter().flatten().flatten();
    for &(handoff, in_full) in applied.flat_map(|applied| &applied.handoffs) {
        notices.deliver(handoff, in_full, store.trusts_handoffs());
    }
    batch.answers(outcomes)
}

impl<S: RecordStore> Lookout for Reader<S> {
    async fn look(&self, key: &Arc<str>) -> Result<(KeyState, u64), BackendError> {
        let read = self.reads.call(Arc::clone(key)).await?;
        let (record, now) = read.map_err(BackendError::without_effect)?;
        Ok((record.state, now.max(record.time)))
    }

    fn trusts_sightings(&self) -> bool {
        S::READS_ARE_SAFE && self.store.trusts_handoffs()
    }

    fn notices(&self) -> &Notices {
        &self.notices
    }
}

impl<S> fmt::Debug for Records<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").finish_non_exhaustive()
    }
}
