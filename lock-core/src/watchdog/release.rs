//! Gives a key or a place back: at once if the store allows, and otherwise for as long as it matters.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::backend::timed::TimedBackend;
use crate::backend::{BackendError, Claim, Claimant, Release};
use crate::lease::LeaseOptions;
use crate::time::rules::{self, Pauses};
use crate::time::{Length, Tick};

/// Something that a claim may have in the store, and that nobody uses any more.
pub(crate) struct PendingRelease {
    name: &'static str,
    claim: Claim,
    /// The end of `min_hold`, if the body started under one.
    keep_until: Option<Tick>,
    /// How long a release is worth trying.
    lifetime: Length,
    unanswered: bool,
    released: bool,
    /// The caller has tried, in vain.
    failed: bool,
}

impl PendingRelease {
    /// `unanswered` says that an acquire by this owner may still reach the store.
    pub(crate) fn new(
        backend: &TimedBackend,
        options: &LeaseOptions,
        claimant: Arc<Claimant>,
        started: Option<Tick>,
        unanswered: bool,
    ) -> Self {
        Self {
            name: options.name,
            claim: backend.claim(claimant, options.ttl),
            keep_until: started
                .filter(|_| options.min_hold != Length::ZERO)
                .map(|started| started + options.min_hold),
            lifetime: rules::lifetime_in_store(options.ttl, options.min_hold),
            unanswered,
            released: false,
            failed: false,
        }
    }

    pub(crate) fn claimant(&self) -> &Arc<Claimant> {
        &self.claim.claimant
    }

    pub(super) fn is_released(&self) -> bool {
        self.released
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed && !self.released
    }

    pub(crate) fn needs_clearing(&self) -> bool {
        !self.released || self.unanswered
    }

    /// Tries for at most `patience`: once, and again if that failed quickly, as it does on a
    /// connection that the server has closed. Gives the store's answer if it can be believed.
    pub(crate) async fn release(
        &mut self,
        backend: &TimedBackend,
        now: Tick,
        patience: Duration,
    ) -> Option<Release> {
        match self.attempt(backend, now, patience).await {
            Ok(answer) => Some(answer),
            // Boxed, to keep the usual call's future small.
            Err(first) => Box::pin(self.try_again(backend, first, now + patience, patience)).await,
        }
    }

    async fn try_again(
        &mut self,
        backend: &TimedBackend,
        first: BackendError,
        until: Tick,
        patience: Duration,
    ) -> Option<Release> {
        let now = backend.now();
        let left = until - now;
        if first.is_transient()
            && rules::failed_quickly(left, patience)
            && let Ok(answer) = self.attempt(backend, now, left).await
        {
            // `NotHeld` may be the work of the first attempt.
            return (!first.may_have_applied()).then_some(answer);
        }
        self.failed = true;
        tracing::warn!(lock = self.name, error = %first, "lock release failed; retrying in the background");
        None
    }

    /// Goes on after the first attempt, which `began` then.
    pub(super) async fn persist(
        &mut self,
        backend: &TimedBackend,
        retries: &Semaphore,
        began: Tick,
    ) {
        self.insist(backend, retries, began + self.lifetime).await;

        // This release may have overtaken an acquire on another connection.
        if self.unanswered {
            for pause in rules::SWEEPS {
                tokio::time::sleep(pause).await;
                self.retry(backend, retries).await;
            }
            self.insist(backend, retries, backend.now() + self.lifetime).await;
        }
    }

    async fn insist(&mut self, backend: &TimedBackend, retries: &Semaphore, until: Tick) {
        let mut pauses = Pauses::patient();
        while !self.released && backend.now() < until {
            tokio::time::sleep(pauses.next()).await;
            self.retry(backend, retries).await;
        }
    }

    async fn retry(&mut self, backend: &TimedBackend, retries: &Semaphore) {
        let _permit = retries.acquire().await;
        self.released = self.attempt(backend, backend.now(), backend.patience).await.is_ok();
    }

    async fn attempt(
        &mut self,
        backend: &TimedBackend,
        now: Tick,
        patience: Duration,
    ) -> Result<Release, BackendError> {
        self.claim.patience = patience.into();
        self.claim.min_hold =
            self.keep_until.map_or(Length::ZERO, |until| (until - backend.now()).into());
        let answer = backend.release(&self.claim, now).await?;
        self.released = true;
        Ok(answer)
    }
}
