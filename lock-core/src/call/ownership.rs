//! One call's part in a hold. The last to go releases the keys, however it goes.

use std::sync::Arc;

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::manager_state::ManagerState;
use crate::backend::Release;
use crate::error::{LockError, LossReason};
use crate::lease::{Hold, Loss, Remains};
use crate::meters::Meters;
use crate::sync::Entered;
use crate::time::Tick;
use crate::watchdog::{PendingRelease, Watchdog};

pub(crate) struct Ownership {
    pub(crate) manager: Arc<ManagerState>,
    pub(crate) hold: Arc<Hold>,
    left: bool,
}

/// Keys on their way back to the store. Any that are not released when this drops go to the watchdog.
struct Departure<'a> {
    watchdog: &'a Watchdog,
    releases: SmallVec<PendingRelease, 1>,
    /// Until when the leases were good. After that, a missing key proves no loss.
    valid_until: Tick,
    loss: Option<Loss>,
    /// Dropped last, when the watchdog counts whatever is left.
    _in_flight: Option<Entered>,
}

impl Ownership {
    /// For the call that took the keys.
    pub(crate) fn new(manager: Arc<ManagerState>, hold: Hold) -> Self {
        Self { manager, hold: Arc::new(hold), left: false }
    }

    /// For a nested call.
    pub(crate) fn lend(&self) -> Self {
        self.hold.add_user();
        Self { manager: Arc::clone(&self.manager), hold: Arc::clone(&self.hold), left: false }
    }

    /// Lets go, and says whether the hold was lost while it lasted.
    pub(crate) async fn release(&mut self, now: Tick) -> Option<Loss> {
        self.left = true;
        let Some(mut departure) = self.depart(now) else {
            return self.hold.loss(now);
        };
        let reason = departure.loss.as_ref().map(|loss| loss.reason);
        if matches!(reason, Some(LossReason::Expired | LossReason::Forked)) {
            // The store is probably out of reach, and the caller should hear of the loss now.
            return departure.loss.take();
        }

        let backend = &*self.manager.backend;
        // `Revoked` is no loss: the store kept the key for this holder until now.
        let is_missing = |answer: &Option<Release>| *answer == Some(Release::NotHeld);
        let missing = match departure.releases.as_mut_slice() {
            [only] => is_missing(&only.release(backend, now, backend.patience).await).then_some(0),
            many => {
                let releases =
                    many.iter_mut().map(|pending| pending.release(backend, now, backend.patience));
                Box::pin(join_all(releases)).await.iter().position(is_missing)
            }
        };
        match (departure.loss.take(), missing.filter(|_| backend.now() < departure.valid_until)) {
            (Some(loss), Some(_)) => Some(loss.broken()),
            (None, Some(index)) => {
                self.hold.report_loss(LossReason::Gone, index);
                Some(self.hold.loss_of(departure.releases[index].claimant(), LossReason::Gone))
            }
            (loss, None) => loss,
        }
    }

    /// Another use of `hold`, unless its last has ended.
    pub(crate) fn borrow(hold: &Arc<Hold>) -> Option<Self> {
        Some(Self { manager: hold.borrow()?, hold: Arc::clone(hold), left: false })
    }

    /// Stops renewing, and leaves the lease in the store. If that fails, this use has still ended.
    pub(crate) fn hand_over(mut self) -> Result<(), LockError> {
        self.left = true;
        let Some(mut departure) = self.depart(self.hold.clock.now()) else {
            let reason = "a guard that is lent to a subtask cannot become a ticket";
            return Err(self
                .hold
                .options
                .describe(LockError::invalid(&self.hold.claimant.key, reason)));
        };
        departure.loss.take().map_or(Ok(()), |loss| Err(loss.into_error(true)))?;
        departure.releases.clear();
        Ok(())
    }

    fn depart(&self, now: Tick) -> Option<Departure<'_>> {
        let (ManagerState { backend, watchdog, .. }, options) =
            (&*self.manager, &self.hold.options);
        let Remains { keys, valid_until, started, timer, loss, in_flight } =
            self.hold.remove_user(now, |grant, started| {
                PendingRelease::new(
                    backend,
                    options,
                    Arc::clone(&grant.claimant),
                    started,
                    grant.unanswered,
                )
            })?;
        // After a fork, the schedule's mutex may belong to a thread that is not there.
        if backend.check_process().is_ok() {
            watchdog.unwatch(&self.hold, timer);
        }
        if let Some(started) = started {
            Meters::of(options.name).released(now - started);
        }
        Some(Departure { watchdog, releases: keys, valid_until, loss, _in_flight: in_flight })
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        if !self.left {
            drop(self.depart(self.hold.clock.now()));
        }
    }
}

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        if self.releases.iter().any(PendingRelease::needs_clearing) {
            let unfinished = self.releases.drain(..).filter(PendingRelease::needs_clearing);
            unfinished.for_each(|pending| self.watchdog.clear_away(pending));
        }
    }
}
