//! Renews and releases.

use std::sync::Arc;

use lock_core::BackendError;
use lock_core::backend::{Claim, Priority, Release, Renewal};

use super::client::{Client, MOST_STEPS, unsettled};
use crate::format::entry::Entry;
use crate::format::layout::Lock;
use crate::format::record::Stage;
use crate::store::claims::Recall;
use crate::store::request::{Action, Outcome};
use crate::store::terms::Term;

impl Client {
    pub(crate) async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        let (lock, claims) = (self.common.layout.lock(claim.key()), &self.common.claims);
        let lease = self.leases.get(Term::at_least(claim.ttl()), claim.patience()).await?;
        let mut own = match claims.recall(claim) {
            Recall::Had(entry) if entry.stage() == Some(Stage::Active) => Some(entry),
            _ => self.entries_of(claim, &lock).await?.into_iter().next(),
        };
        for _ in 0..MOST_STEPS {
            let old = match own {
                Some(entry) if entry.stage() == Some(Stage::Active) => entry,
                Some(entry) if entry.stage() == Some(Stage::Revoked) => {
                    return Ok(Renewal::Revoked);
                }
                _ => return Ok(Renewal::NotHeld),
            };
            let new = old.changed(self.common.lives.later_of(old.lease, lease), |_| {});
            let action = Action::replace(&old, Some(new));
            match self.exchange.write(&lock, action, claim.patience()).await? {
                Outcome::Done(new) => {
                    new.iter().for_each(|new| _ = claims.note(new));
                    return Ok(Renewal::Renewed);
                }
                Outcome::Missed(found) => {
                    claims.doubt(claim.owner());
                    own = found.filter(|it| (it.owner(), it.created) == (old.owner(), old.created));
                }
            }
        }
        Err(unsettled())
    }

    pub(crate) async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        let lock = self.common.layout.lock(claim.key());
        if let Some(known) = self.common.claims.forget(claim.owner()) {
            return self.leave(claim, &lock, known, true).await;
        }
        // A repeated release hands nothing over, in case that is why the first one failed. An
        // acquire that arrived late may have left a second entry.
        let mut answer = Release::NotHeld;
        for entry in self.entries_of(claim, &lock).await?.into_iter().rev() {
            answer = self.leave(claim, &lock, entry, false).await?;
        }
        Ok(answer)
    }

    async fn leave(
        &self,
        claim: &Claim,
        lock: &Lock,
        mut own: Arc<Entry>,
        hands_over: bool,
    ) -> Result<Release, BackendError> {
        for _ in 0..MOST_STEPS {
            let answer = match own.stage() {
                Some(Stage::Active | Stage::Lingering) => Release::Released,
                Some(Stage::Revoked) => Release::Revoked,
                _ => Release::NotHeld,
            };
            let action = if answer == Release::Released && !claim.min_hold().is_zero() {
                let lease =
                    self.leases.get(Term::about(claim.min_hold()), claim.patience()).await?;
                Action::replace(&own, Some(own.changed(lease, |it| it.stage = Stage::Lingering)))
            } else {
                let hand_off = hands_over.then(|| self.watches.hand_off(lock, &own)).flatten();
                Action { hand_off, ..Action::replace(&own, None) }
            };
            match self.exchange.write(lock, action, claim.patience()).await? {
                Outcome::Done(_) => return Ok(answer),
                Outcome::Missed(Some(found)) if found.owner() == own.owner() => own = found,
                Outcome::Missed(_) => return Ok(Release::NotHeld),
            }
        }
        Err(unsettled())
    }

    async fn entries_of(
        &self,
        claim: &Claim,
        lock: &Lock,
    ) -> Result<Vec<Arc<Entry>>, BackendError> {
        let queue = self.exchange.list(Priority::Holder, lock, claim.patience()).await?;
        let own = queue.entries().filter(|entry| entry.owner() == Some(claim.owner()));
        Ok(own.cloned().map(Arc::new).collect())
    }
}
