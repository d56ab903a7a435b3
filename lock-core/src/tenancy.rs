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
        if departure.loss.as_ref().is_some_and(|loss| loss.reason == LossReason::Expired) {
            // The store is probably out of reach, and the caller should hear of the loss now.
            return departure.loss.take();
        }

        let store = self.engine.store();
        let missing = match departure.leftovers.as_mut_slice() {
            [only] => {
                as_loss(only.release(store, now, store.patience).await).map(|reason| (0, reason))
            }
            many => {
                let releases =
                    many.iter_mut().map(|leftover| leftover.release(store, now, store.patience));
                let answers = Box::pin(join_all(releases)).await;
                answers
                    .into_iter()
                    .enumerate()
                    .find_map(|(index, answer)| Some((index, as_loss(answer)?)))
            }
        };
        departure.loss.take().or_else(|| {
            let (index, reason) = missing.filter(|_| store.now() < departure.valid_until)?;
            self.hold.report(reason);
            Some(Loss { claimant: Arc::clone(departure.leftovers[index].claimant()), reason })
        })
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
        watchdog.unwatch(&self.hold, timer);
        if let Some(started) = started {
            Meters::of(terms.name).released(now - started);
        }
        Some(Departure { watchdog, leftovers: keys, valid_until, loss })
    }
}

fn as_loss(answer: Option<Release>) -> Option<LossReason> {
    match answer? {
        Release::Released => None,
        Release::NotHeld => Some(LossReason::Gone),
        Release::Revoked => Some(LossReason::Revoked),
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
