//! A share in a hold. The last share to go releases the keys, however it goes.

use std::sync::Arc;

use futures_util::future::join_all;
use smallvec::SmallVec;

use crate::backend::Release;
use crate::clock::Tick;
use crate::engine::Engine;
use crate::error::LossReason;
use crate::hold::{Hold, Loss, Remains};
use crate::meters::Meters;
use crate::watchdog::{Leftover, Watchdog};

pub(crate) struct Tenancy {
    pub(crate) engine: Arc<Engine>,
    pub(crate) hold: Arc<Hold>,
    left: bool,
}

/// Keys on their way back to the store. Any that are not released when this drops go to the watchdog.
struct Departure<'a> {
    watchdog: &'a Watchdog,
    leftovers: SmallVec<[Leftover; 1]>,
    /// Until when the leases were good. After that, a missing key proves no loss.
    valid_until: Tick,
    loss: Option<Loss>,
}

impl Tenancy {
    /// The first share in a new hold.
    pub(crate) fn new(engine: Arc<Engine>, hold: Hold) -> Self {
        engine.watchdog.calls().enter();
        Self { engine, hold: Arc::new(hold), left: false }
    }

    /// Another share, for a nested call.
    pub(crate) fn share(&self) -> Self {
        self.hold.add_tenant();
        Self { engine: Arc::clone(&self.engine), hold: Arc::clone(&self.hold), left: false }
    }

    /// Gives up the share and says whether the hold was lost while it lasted.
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

        let store = self.engine.store();
        // `Revoked` is no loss: the store kept the key for this holder until now.
        let is_missing = |answer: &Option<Release>| *answer == Some(Release::NotHeld);
        let missing = match departure.leftovers.as_mut_slice() {
            [only] => is_missing(&only.release(store, now, store.patience).await).then_some(0),
            many => {
                let releases =
                    many.iter_mut().map(|leftover| leftover.release(store, now, store.patience));
                Box::pin(join_all(releases)).await.iter().position(is_missing)
            }
        };
        match (departure.loss.take(), missing.filter(|_| store.now() < departure.valid_until)) {
            (Some(loss), Some(_)) => Some(loss.broken()),
            (None, Some(index)) => {
                self.hold.report(LossReason::Gone);
                Some(self.hold.loss_of(departure.leftovers[index].claimant(), LossReason::Gone))
            }
            (loss, None) => loss,
        }
    }

    fn depart(&self, now: Tick) -> Option<Departure<'_>> {
        let (watchdog, terms) = (&self.engine.watchdog, &self.hold.terms);
        let Remains { keys, valid_until, started, timer, loss } =
            self.hold.remove_tenant(now, |grant, started| {
                Leftover::new(
                    watchdog.store(),
                    terms,
                    Arc::clone(&grant.claimant),
                    started,
                    grant.stray,
                )
            })?;
        // After a fork, the schedule's mutex may belong to a thread that is not there.
        if watchdog.store().check_process().is_ok() {
            watchdog.unwatch(&self.hold, timer);
        }
        if let Some(started) = started {
            Meters::of(terms.name).released(now - started);
        }
        Some(Departure { watchdog, leftovers: keys, valid_until, loss })
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        if !self.left {
            drop(self.depart(self.hold.clock.now()));
        }
    }
}

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        if self.leftovers.iter().any(Leftover::needs_clearing) {
            let unfinished = self.leftovers.drain(..).filter(Leftover::needs_clearing);
            unfinished.for_each(|leftover| self.watchdog.clear_away(leftover));
        }
        self.watchdog.calls().leave();
    }
}
