//! Wins one key: asks the store, does what `next_step` says, and leaves nothing if it fails.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::unconstrained;

use super::manager_state::ManagerState;
use super::next_step::{Reply, Step, WaitLimits, Waiter, Win};
use crate::backend::{Acquisition, Claim, Claimant, Mailbox, Mode, Notice, check_timers};
use crate::error::LockError;
use crate::lease::{Grant, LeaseOptions};
use crate::meters::Meters;
use crate::time::rules::{self, Pauses};
use crate::time::{Length, Tick};
use crate::watchdog::PendingRelease;

/// One owner's try for one key. Dropping it clears away whatever it has in the store.
pub(super) struct AcquireKey<'a> {
    manager: &'a ManagerState,
    options: &'a LeaseOptions,
    limits: WaitLimits,
    /// A call nested in a holder goes on during shutdown, so that the holder can finish.
    nested: bool,
    claim: Claim,
    /// The store may have a grant or a place for this owner. `Busy` does not show otherwise: it is
    /// also the answer to a grant or a hand-off whose release has been forced.
    in_store: bool,
    /// An acquire is unanswered, and may still take effect.
    unanswered: bool,
    /// An acquire is under way.
    asking: bool,
}

impl<'a> AcquireKey<'a> {
    pub(super) fn new(
        manager: &'a ManagerState,
        options: &'a LeaseOptions,
        limits: WaitLimits,
        nested: bool,
        claimant: Claimant,
    ) -> Self {
        let mut claim = manager.backend.claim(Arc::new(claimant), options.ttl);
        claim.min_hold = options.min_hold;
        if options.takes_handoffs() {
            claim.alive_for = rules::alive_for(options.ttl);
        }
        Self {
            manager,
            options,
            limits,
            nested,
            claim,
            in_store: false,
            unanswered: false,
            asking: false,
        }
    }

    /// On success this still owns the key, until `into_grant`.
    pub(super) async fn win(&mut self, sent: Tick) -> Result<Win, LockError> {
        let backend = &*self.manager.backend;
        let first = self.ask(sent, backend.patience).await;
        if let Ok(Acquisition::Granted { fence }) = first.answer
            && let Some(win) =
                Win::if_fresh(fence, sent, backend.now(), rules::stale_after(self.claim.ttl))
        {
            return Ok(win);
        }
        // Boxed, to keep the usual call's future small.
        Box::pin(async {
            let result = self.wait(first).await;
            if result.is_err() {
                self.withdraw(rules::CLEAN_UP_AFTER_FAILURE).await;
            }
            result
        })
        .await
    }

    /// Gives the key away, with the time of its first renewal.
    pub(super) fn into_grant(mut self, win: &Win) -> (Grant, Tick) {
        let (lease, clock) = (self.claim.ttl, self.manager.backend.clock);
        self.in_store = false;
        let grant = Grant {
            claimant: Arc::clone(&self.claim.claimant),
            fence: win.fence,
            valid_until: rules::valid_until(win.sent, lease),
            unanswered: std::mem::take(&mut self.unanswered),
        };
        (grant, rules::renew_at(win.sent, lease, clock))
    }

    /// Gives back what the owner has in the store. What cannot be done in time is left to `Drop`.
    pub(super) async fn withdraw(&mut self, patience: Duration) {
        let ManagerState { backend, watchdog, .. } = self.manager;
        if self.asking {
            self.give_up(true);
        }
        if let Some(mut pending) = self.pending_release(None) {
            pending.release(backend, backend.now(), patience).await;
            (self.in_store, self.unanswered) = (false, false);
            if pending.needs_clearing() {
                watchdog.clear_away(pending);
            }
        }
    }

    /// Leaves a key that was won taken for its `min_hold`, counted from `started`.
    pub(super) fn linger(mut self, started: Tick) {
        self.pending_release(Some(started))
            .into_iter()
            .for_each(|it| self.manager.watchdog.clear_away(it));
        (self.in_store, self.unanswered) = (false, false);
    }

    async fn ask(&mut self, sent: Tick, patience: Duration) -> Reply {
        let ManagerState { backend, watchdog, .. } = self.manager;
        let queues = backend.capabilities.queue && sent < self.limits.deadline;
        self.claim.place = if queues { rules::PLACE.into() } else { Length::ZERO };
        self.claim.patience = patience.into();

        self.claim.is_new = !self.in_store;
        watchdog.keep_ready(sent);

        self.asking = true;
        let mut answer = backend.acquire(&self.claim, sent).await;
        match &answer {
            Ok(answer) => {
                self.asking = false;
                self.in_store |=
                    matches!(answer, Acquisition::Granted { .. } | Acquisition::Queued { .. });
            }
            Err(error) => self.give_up(error.may_have_applied()),
        }
        if matches!(answer, Ok(Acquisition::Granted { .. })) && !watchdog.is_ready(sent) {
            answer = Box::pin(watchdog.get_ready(backend.patience)).await.and(answer);
        }
        Reply { answer, sent, patience }
    }

    /// Ends an acquire that has no answer. One that the backend never sent leaves nothing behind.
    fn give_up(&mut self, may_have_applied: bool) {
        let Claim { claimant, attempt, .. } = &mut self.claim;
        self.unanswered |= claimant.dispatch.give_up(attempt) && may_have_applied;
        self.asking = false;
    }

    /// Goes on from any first answer but a prompt grant.
    async fn wait(&mut self, mut reply: Reply) -> Result<Win, LockError> {
        let backend = &*self.manager.backend;
        check_timers().map_err(|error| LockError::backend(self.claim.key(), error))?;
        let mut mailbox = backend.notices.mailbox(self.claim.owner());
        let _waiting = Meters::of(self.options.name).waiting();
        let mut waiter = Waiter::new(*self.options, self.limits, backend.timeout);
        let (mut pauses, observes) = (Pauses::brisk(), self.claim.mode() == Mode::Observer);
        loop {
            // Only straight after it: any acquire in between may have been granted anew.
            self.claim.late_grant = match reply.answer {
                Ok(Acquisition::Granted { fence }) => NonZeroU64::new(fence),
                _ => None,
            }
            .filter(|_| !self.unanswered);
            let now = backend.now();
            let ask_again = match waiter.next_step(reply, now, || pauses.next()) {
                Step::Start(win) => return Ok(win),
                Step::LeaveQueue => {
                    self.withdraw(backend.patience).await;
                    return Ok(Win::vacancy(now));
                }
                Step::AskAgain(at) => at,
                Step::AskAfresh(at) => {
                    self.change_owner(&mut mailbox);
                    at
                }
                Step::Busy => return Err(LockError::busy(self.claim.key())),
                Step::PermitsDiffer(in_use) => {
                    let reason =
                        format!("its holders use permits({in_use}), not {}", self.claim.mode());
                    return Err(LockError::invalid(self.claim.key(), reason));
                }
                Step::Fail(error) => return Err(LockError::backend(self.claim.key(), error)),
            };
            let notice = self.pause(ask_again, &mailbox).await?;
            let now = backend.now();
            if let Notice::Handoff(handoff, in_full) = notice
                && let Some(win) = waiter.inherit(handoff, in_full, now)
                && (observes || self.manager.watchdog.is_ready(now))
            {
                // An observer that is served has nothing left in the store.
                self.in_store &= !observes;
                return Ok(win);
            }
            self.claim.ticket = waiter.ticket(now).and_then(NonZeroU64::new);
            reply = self.ask(now, waiter.patience(now)).await;
        }
    }

    /// Clears away any grant that the owner may have had, and goes on as a new owner, so that the
    /// late release cannot end a later grant.
    fn change_owner(&mut self, mailbox: &mut Mailbox<'a>) {
        let Some(pending) = self.pending_release(None) else { return };
        self.manager.watchdog.clear_away(pending);
        self.claim.claimant = self.claim.claimant.successor(self.claim.claimant.purpose.clone());
        self.claim.attempt = Default::default();
        (self.in_store, self.unanswered) = (false, false);
        *mailbox = self.manager.backend.notices.mailbox(self.claim.owner());
    }

    async fn pause(&self, until: Tick, mailbox: &Mailbox<'_>) -> Result<Notice, LockError> {
        let pause = async {
            tokio::select! {
                biased;
                () = self.manager.calls.closed(), if !self.nested => {
                    Err(LockError::shutting_down(self.claim.key()))
                }
                notice = mailbox.next() => Ok(notice),
                () = self.manager.backend.clock.sleep_until(until) => Ok(Notice::AskAgain),
            }
        };
        // Under tokio's budget, a task that joins many waiters would poll them all for every 128 that wake.
        if until > self.manager.backend.now() { unconstrained(pause).await } else { pause.await }
    }

    fn pending_release(&self, started: Option<Tick>) -> Option<PendingRelease> {
        (self.in_store || self.unanswered).then(|| {
            let claimant = Arc::clone(&self.claim.claimant);
            PendingRelease::new(
                &self.manager.backend,
                self.options,
                claimant,
                started,
                self.unanswered,
            )
        })
    }
}

impl Drop for AcquireKey<'_> {
    fn drop(&mut self) {
        if self.asking {
            self.give_up(true);
        }
        if let Some(pending) = self.pending_release(None) {
            self.manager.watchdog.clear_away(pending);
        }
    }
}
