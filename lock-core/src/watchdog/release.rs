//! Gives a key or a place back: at once if the store allows, and otherwise for as long as it matters.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::{BackendError, Claim, Claimant, Release};
use crate::clock::Tick;
use crate::store::Store;
use crate::terms::Terms;
use crate::timing::{self, Pauses};

/// Something that a claim may have in the store, and that nobody uses any more.
pub(crate) struct Leftover {
    name: &'static str,
    claim: Claim,
    /// The end of `min_hold`, if the body started under one.
    keep_until: Option<Tick>,
    /// How long the store could keep it, and so how long a release is worth trying.
    lifetime: Duration,
    stray: bool,
    released: bool,
}

impl Leftover {
    /// `stray` says that an acquire under this token may still reach the store.
    pub(crate) fn new(
        store: &Store,
        terms: &Terms,
        claimant: Arc<Claimant>,
        started: Option<Tick>,
        stray: bool,
    ) -> Self {
        Self {
            name: terms.name,
            claim: store.claim(claimant, terms.ttl.get()),
            keep_until: started
                .filter(|_| !terms.min_hold.get().is_zero())
                .map(|started| started + terms.min_hold.get()),
            lifetime: terms.ttl.get().max(terms.min_hold.get()).max(timing::PLACE),
            stray,
            released: false,
        }
    }

    pub(crate) fn claimant(&self) -> &Arc<Claimant> {
        &self.claim.claimant
    }

    pub(super) fn is_released(&self) -> bool {
        self.released
    }

    pub(crate) fn needs_clearing(&self) -> bool {
        !self.released || self.stray
    }

    /// Tries for at most `patience`: once, and again if that failed quickly, as it does on a
    /// connection that the server has closed. Gives the store's answer if it can be believed.
    pub(crate) async fn release(
        &mut self,
        store: &Store,
        now: Tick,
        patience: Duration,
    ) -> Option<Release> {
        let first = match self.attempt(store, patience).await {
            Ok(answer) => return Some(answer),
            Err(error) => error,
        };
        let left = (now + patience) - store.now();
        if first.is_transient()
            && left > patience / 2
            && let Ok(answer) = self.attempt(store, left).await
        {
            // `NotHeld` may be the work of the first attempt.
            return (!first.may_have_applied()).then_some(answer);
        }
        tracing::warn!(lock = self.name, error = %first, "lock release failed; retrying in the background");
        None
    }

    /// Drops `awaited` once the release has been tried, whatever came of it.
    pub(super) async fn clear_away(mut self, store: &Store, awaited: impl Send) {
        let now = store.now();
        if !self.released {
            self.release(store, now, store.patience).await;
        }
        drop(awaited);

        self.insist(store, now + self.lifetime).await;

        // This release may have overtaken an acquire on another connection.
        if self.stray {
            for pause in timing::SWEEPS {
                tokio::time::sleep(pause).await;
                self.released = self.attempt(store, store.patience).await.is_ok();
            }
            self.insist(store, store.now() + self.lifetime).await;
        }
    }

    async fn insist(&mut self, store: &Store, until: Tick) {
        let mut pauses = Pauses::patient();
        while !self.released && store.now() < until {
            tokio::time::sleep(pauses.next()).await;
            let _ = self.attempt(store, store.patience).await;
        }
    }

    async fn attempt(
        &mut self,
        store: &Store,
        patience: Duration,
    ) -> Result<Release, BackendError> {
        self.claim.patience = patience;
        self.claim.min_hold = self.keep_until.map_or(Duration::ZERO, |until| until - store.now());
        let answer = store.release(&self.claim).await?;
        self.released = true;
        Ok(answer)
    }
}
