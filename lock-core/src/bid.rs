//! Wins one key: asks the store, waits in its queue or polls, and leaves nothing if it fails.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::{
    Acquisition, BackendError, Claim, Claimant, Mailbox, Mode, Notice, OwnerToken,
};
use crate::clock::{Clock, Tick};
use crate::error::LockError;
use crate::hold::Grant;
use crate::meters::Meters;
use crate::terms::Terms;
use crate::timing::{self, Pauses};
use crate::watchdog::{Leftover, Watchdog};

/// What the keys of one call have in common while it waits.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub(crate) watchdog: &'a Watchdog,
    pub(crate) terms: &'a Terms,
    /// Until when it waits for a key that is taken.
    pub(crate) deadline: Tick,
    /// The end of the whole call's `wait`, within which it sits out a store's grace.
    pub(crate) wait_ends: Tick,
    /// A call nested in a holder goes on during shutdown, so that the holder can finish.
    pub(crate) nested: bool,
}

/// What a successful bid learnt.
#[derive(Clone, Copy)]
pub(crate) struct Win {
    pub(crate) fence: u64,
    /// When the request was sent that the lease counts from.
    pub(crate) sent: Tick,
    pub(crate) arrived: Tick,
    /// The lease is what was left of a place in the queue, and not yet a full `ttl`.
    inherited: bool,
}

impl Win {
    pub(crate) fn renew_at(&self, ttl: Duration, clock: Clock) -> Tick {
        if self.inherited {
            self.arrived + timing::RAISE_INHERITED
        } else {
            timing::renew_at(self.sent, ttl, clock)
        }
    }
}

/// One token's try for one key. Dropping it clears away whatever it has in the store.
pub(crate) struct Bid<'a> {
    attempt: Attempt<'a>,
    claim: Claim,
    /// The store may have a grant or a place for this token.
    in_store: bool,
    /// The token has had a grant. If its release is forced, the store keeps it and says `Busy`.
    granted: bool,
    /// An acquire is unanswered, and may still take effect.
    stray: bool,
}

/// The last confirmed place in the queue.
#[derive(Clone, Copy)]
struct Place {
    ticket: u64,
    sent: Tick,
}

impl Place {
    fn valid_until(self) -> Tick {
        timing::valid_until(self.sent, timing::PLACE)
    }
}

impl<'a> Bid<'a> {
    pub(crate) fn new(attempt: Attempt<'a>, claimant: Claimant) -> Self {
        let mut claim = attempt.watchdog.store().claim(Arc::new(claimant), attempt.terms.ttl.get());
        claim.min_hold = attempt.terms.min_hold.get();
        Self { attempt, claim, in_store: false, granted: false, stray: false }
    }

    /// On success the bid still owns the key, until `into_grant`.
    pub(crate) async fn win(&mut self, now: Tick) -> Result<Win, LockError> {
        let first = self.ask(now, self.attempt.watchdog.store().patience).await;
        if let Ok(Acquisition::Granted { fence }) = first
            && let Some(win) = self.fresh_win(fence, now, timing::stale_after(self.claim.ttl))
        {
            return Ok(win);
        }
        // Boxed, to keep the usual call's future small.
        Box::pin(async {
            let result = self.persist(first, now).await;
            if result.is_err() {
                self.withdraw(timing::CLEAN_UP_AFTER_FAILURE).await;
            }
            result
        })
        .await
    }

    pub(crate) fn into_grant(mut self, win: &Win) -> Grant {
        let lease = if win.inherited { timing::PLACE } else { self.claim.ttl };
        self.in_store = false;
        Grant {
            claimant: Arc::clone(&self.claim.claimant),
            fence: win.fence,
            valid_until: timing::valid_until(win.sent, lease),
            stray: std::mem::take(&mut self.stray),
        }
    }

    /// Gives back what the bid has in the store. What cannot be done in time is left to `Drop`.
    pub(crate) async fn withdraw(&mut self, patience: Duration) {
        let store = self.attempt.watchdog.store();
        if let Some(mut leftover) = self.leftover() {
            leftover.release(store, store.now(), patience).await;
            (self.in_store, self.stray) = (false, false);
            if leftover.needs_clearing() {
                self.attempt.watchdog.clear_away(leftover);
            }
        }
    }

    async fn ask(&mut self, now: Tick, patience: Duration) -> Result<Acquisition, BackendError> {
        let store = self.attempt.watchdog.store();
        let queues = store.capabilities.queue && now < self.attempt.deadline;
        self.claim.place = queues.then_some(timing::PLACE);
        self.claim.patience = patience;

        let was_stray = std::mem::replace(&mut self.stray, true);
        let answer = store.acquire(&self.claim).await;
        self.stray = was_stray || answer.as_ref().is_err_and(BackendError::may_have_applied);
        if let Ok(answer) = &answer {
            self.granted |= matches!(answer, Acquisition::Granted { .. });
            self.in_store = self.granted || matches!(answer, Acquisition::Queued { .. });
        }
        answer
    }

    /// Goes on from any first answer but a prompt grant.
    async fn persist(
        &mut self,
        mut answer: Result<Acquisition, BackendError>,
        mut sent: Tick,
    ) -> Result<Win, LockError> {
        let store = self.attempt.watchdog.store();
        let mut mailbox = store.notices.mailbox(self.claim.owner());
        let _waiting = Meters::of(self.attempt.terms.name).waiting();
        let mut pauses = Pauses::brisk();
        let mut place: Option<Place> = None;
        let mut give_up_on_store = Tick::NEVER;
        let mut freshness = timing::stale_after(self.claim.ttl);
        let mut earlier_error = None;
        loop {
            let now = store.now();
            if matches!(answer, Ok(Acquisition::Busy | Acquisition::Queued { .. })) {
                give_up_on_store = Tick::NEVER;
            }
            let ask_again = match answer {
                Ok(Acquisition::Granted { fence }) => {
                    if let Some(win) = self.fresh_win(fence, sent, freshness) {
                        return Ok(win);
                    }
                    // One late answer may be this task's own delay. Two are a slow store.
                    freshness = self.claim.ttl / 2;
                    place = None;
                    give_up_on_store = give_up_on_store.min(now + store.timeout);
                    if now >= give_up_on_store {
                        return Err(
                            self.failure(BackendError::new("the store is too slow for this ttl"))
                        );
                    }
                    now
                }
                Ok(Acquisition::Vacant) => return Ok(Self::vacancy(now)),
                Ok(Acquisition::PermitsDiffer { in_use }) => {
                    let reason =
                        format!("its holders use permits({in_use}), not {}", self.claim.mode());
                    return Err(LockError::invalid(self.claim.key(), reason));
                }
                Ok(Acquisition::Busy) if sent >= self.attempt.deadline => {
                    return Err(LockError::busy(self.claim.key()));
                }
                Ok(Acquisition::Busy) => {
                    self.shed_token(&mut mailbox);
                    place = None;
                    (now + pauses.next()).min(self.attempt.deadline)
                }
                Ok(Acquisition::Queued { ticket, notified }) => {
                    // A place that went before it could lapse was served, and its notice lost.
                    let served =
                        place.is_some_and(|old| old.ticket != ticket && now < old.valid_until());
                    if served && self.claim.mode() == Mode::Observer {
                        self.withdraw(store.patience).await;
                        return Ok(Self::vacancy(now));
                    }
                    place = Some(Place { ticket, sent });
                    let pause = if notified { timing::PLACE_REFRESH } else { pauses.next() };
                    (sent + pause).min(self.attempt.deadline)
                }
                Err(error) if error.retry_after().is_some() => {
                    let reopens = now + error.retry_after().unwrap_or_default();
                    give_up_on_store = if reopens <= self.attempt.wait_ends {
                        Tick::NEVER
                    } else {
                        give_up_on_store.min(sent + store.timeout)
                    };
                    if reopens + store.patience / 4 >= give_up_on_store {
                        return Err(self.failure(error));
                    }
                    place = None;
                    reopens
                }
                Err(error) => {
                    give_up_on_store = give_up_on_store.min(sent + store.timeout);
                    // An attempt that was cut short may show only that, and hide the cause.
                    let hurried = self.claim.patience < store.patience && error.is_transient();
                    let error = earlier_error.take().filter(|_| hurried).unwrap_or(error);
                    let retry = now + pauses.next();
                    if !error.is_transient() || retry + store.patience / 4 >= give_up_on_store {
                        return Err(self.failure(error));
                    }
                    earlier_error = Some(error);
                    retry
                }
            };
            let notice = self.pause(ask_again, &mailbox).await?;
            sent = store.now();
            if let Some(win) = self.inherit(notice, place, sent) {
                return Ok(win);
            }
            answer = self.ask(sent, store.patience.min(give_up_on_store - sent)).await;
        }
    }

    /// Clears away a grant that the bid may have had, which could be what makes the key busy. It
    /// goes on under a new token, so that a late release cannot end a later grant.
    fn shed_token(&mut self, mailbox: &mut Mailbox<'a>) {
        let Some(leftover) = self.leftover() else { return };
        let (watchdog, owner) = (self.attempt.watchdog, OwnerToken::random());
        watchdog.clear_away(leftover);
        self.claim.claimant = Arc::new(Claimant { owner, ..Claimant::clone(&self.claim.claimant) });
        (self.in_store, self.granted, self.stray) = (false, false, false);
        *mailbox = watchdog.store().notices.mailbox(owner);
    }

    async fn pause(&self, until: Tick, mailbox: &Mailbox<'_>) -> Result<Notice, LockError> {
        let Attempt { watchdog, nested, .. } = self.attempt;
        tokio::select! {
            biased;
            () = watchdog.calls().closed(), if !nested => {
                Err(LockError::shutting_down(self.claim.key()))
            }
            notice = mailbox.next() => Ok(notice),
            () = watchdog.store().clock.sleep_until(until) => Ok(Notice::AskAgain),
        }
    }

    fn fresh_win(&self, fence: u64, sent: Tick, freshness: Duration) -> Option<Win> {
        let arrived = self.attempt.watchdog.store().now();
        (arrived - sent <= freshness).then_some(Win { fence, sent, arrived, inherited: false })
    }

    /// Takes a hand-off at its word, where the place's own expiry makes a good enough lease.
    fn inherit(&mut self, notice: Notice, place: Option<Place>, now: Tick) -> Option<Win> {
        let Notice::Handoff(handoff) = notice else { return None };
        let place = place.filter(|place| place.ticket == handoff.ticket)?;
        if self.claim.mode() == Mode::Observer {
            self.in_store = false;
            return Some(Self::vacancy(now));
        }
        let terms = self.attempt.terms;
        let suits =
            terms.renew && terms.min_hold.get().is_zero() && terms.ttl.get() >= timing::PLACE;
        (suits && place.valid_until() - now >= timing::LEAST_INHERITED).then_some(Win {
            fence: handoff.fence,
            sent: place.sent,
            arrived: now,
            inherited: true,
        })
    }

    /// An observer's success, which carries no lease.
    fn vacancy(now: Tick) -> Win {
        Win { fence: 0, sent: now, arrived: now, inherited: false }
    }

    fn failure(&self, error: BackendError) -> LockError {
        LockError::backend(self.claim.key(), error)
    }

    fn leftover(&self) -> Option<Leftover> {
        let Attempt { watchdog, terms, .. } = self.attempt;
        (self.in_store || self.stray).then(|| {
            Leftover::new(
                watchdog.store(),
                terms,
                Arc::clone(&self.claim.claimant),
                None,
                self.stray,
            )
        })
    }
}

impl Drop for Bid<'_> {
    fn drop(&mut self) {
        if let Some(leftover) = self.leftover() {
            self.attempt.watchdog.clear_away(leftover);
        }
    }
}
