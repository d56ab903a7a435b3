//! What a call does with each answer while it waits for one key. There is no I/O here.

use std::time::Duration;

use crate::backend::{Acquisition, BackendError, Handoff, Mode};
use crate::lease::LeaseOptions;
use crate::time::{Tick, rules};

/// How long a call may go on asking.
#[derive(Clone, Copy)]
pub(super) struct WaitLimits {
    /// Until when it waits for a key that is taken.
    pub(super) deadline: Tick,
    /// The end of the whole call's `wait`, within which it sits out a store's grace.
    pub(super) wait_ends: Tick,
}

/// A key that the call may start on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Win {
    pub(super) fence: u64,
    /// When the request was sent that the lease counts from.
    pub(super) sent: Tick,
    pub(super) arrived: Tick,
}

impl Win {
    /// A grant, unless it took longer than `freshness` to arrive.
    pub(super) fn if_fresh(fence: u64, sent: Tick, now: Tick, freshness: Duration) -> Option<Self> {
        (now - sent <= freshness).then_some(Self { fence, sent, arrived: now })
    }

    /// An observer's success, which carries no lease.
    pub(super) fn vacancy(now: Tick) -> Self {
        Self { fence: 0, sent: now, arrived: now }
    }
}

/// One acquire, and what came of it.
pub(super) struct Reply {
    pub(super) answer: Result<Acquisition, BackendError>,
    pub(super) sent: Tick,
    /// How long it was given.
    pub(super) patience: Duration,
}

#[derive(Debug)]
pub(super) enum Step {
    Start(Win),
    /// An observer's turn came unseen. It gives up the new place that it has just taken.
    LeaveQueue,
    /// Ask again at this time, or at a notice.
    AskAgain(Tick),
    /// The same, but as a new owner: an earlier grant of this one could be what makes the key busy.
    AskAfresh(Tick),
    Busy,
    PermitsDiffer(u32),
    Fail(BackendError),
}

/// The last confirmed place in the queue.
#[derive(Clone, Copy)]
struct Place {
    ticket: u64,
    sent: Tick,
}

impl Place {
    fn valid_until(self) -> Tick {
        rules::valid_until(self.sent, rules::PLACE.into())
    }
}

/// What a waiter remembers from one answer to the next.
pub(super) struct Waiter {
    options: LeaseOptions,
    limits: WaitLimits,
    store_timeout: Duration,
    place: Option<Place>,
    /// The last ticket, which regains the waiter's position if a stall has cost it its place.
    ticket: Option<u64>,
    /// When the waiter meant to ask next.
    due: Tick,
    /// The place may have been served, and then made anew under the same ticket. A hand-off may
    /// then be about a lease that has ended.
    may_be_remade: bool,
    /// `NEVER` while the store answers.
    give_up_at: Tick,
    freshness: Duration,
    earlier_error: Option<BackendError>,
}

impl Waiter {
    pub(super) fn new(options: LeaseOptions, limits: WaitLimits, store_timeout: Duration) -> Self {
        Self {
            options,
            limits,
            store_timeout,
            place: None,
            ticket: None,
            due: Tick::NEVER,
            may_be_remade: false,
            give_up_at: Tick::NEVER,
            freshness: rules::stale_after(options.ttl),
            earlier_error: None,
        }
    }

    /// How long an acquire that is sent `now` may take.
    pub(super) fn patience(&self, now: Tick) -> Duration {
        let usual = rules::patience(self.store_timeout);
        // A task that woke late still gets a real attempt.
        (self.give_up_at - now).clamp(usual / 4, usual)
    }

    /// The ticket to present with an acquire that is sent `now`. A waiter that was itself away for
    /// as long as its place lasts has no claim to it.
    pub(super) fn ticket(&self, now: Tick) -> Option<u64> {
        let was_away = now - self.due >= rules::PLACE - rules::PLACE_REFRESH;
        self.ticket.filter(|_| !was_away && self.options.mode != Mode::Observer)
    }

    /// `backoff` gives the next of a series of growing pauses.
    pub(super) fn next_step(
        &mut self,
        Reply { answer, sent, patience }: Reply,
        now: Tick,
        backoff: impl FnOnce() -> Duration,
    ) -> Step {
        let deadline = self.limits.deadline;
        let shortest = self.options.ttl.min(rules::PLACE.into());
        let may_have_ended =
            self.place.is_none_or(|old| now >= rules::valid_until(old.sent, shortest));
        self.may_be_remade |= self.ticket.is_some() && (answer.is_err() || may_have_ended);
        match answer {
            Ok(Acquisition::Queued { ticket, .. }) => self.ticket = Some(ticket),
            Ok(_) => self.ticket = None,
            Err(_) => {}
        }
        let step = match answer {
            Ok(Acquisition::Granted { fence }) => self.after_grant(fence, sent, now),
            Ok(Acquisition::Vacant) => Step::Start(Win::vacancy(now)),
            Ok(Acquisition::PermitsDiffer { in_use }) => Step::PermitsDiffer(in_use),
            Ok(Acquisition::Busy) if sent >= deadline => Step::Busy,
            Ok(Acquisition::Busy) => {
                (self.place, self.give_up_at) = (None, Tick::NEVER);
                Step::AskAfresh((now + backoff()).min(deadline))
            }
            Ok(Acquisition::Queued { ticket, notified }) => {
                self.give_up_at = Tick::NEVER;
                // A place that went before it could lapse was served, and its notice lost.
                let old = self.place.replace(Place { ticket, sent });
                let served = old.is_some_and(|old| old.ticket != ticket && now < old.valid_until());
                if served && self.options.mode == Mode::Observer {
                    return Step::LeaveQueue;
                }
                let pause = if notified { rules::PLACE_REFRESH } else { backoff() };
                Step::AskAgain((sent + pause).min(deadline))
            }
            Err(error) => match error.retry_after() {
                Some(grace) => self.during_grace(error, sent, now + grace),
                None => self.after_failure(error, sent, patience, now + backoff()),
            },
        };
        if let Step::AskAgain(at) = step {
            self.due = at;
        }
        step
    }

    /// Takes a hand-off at its word, if it leaves nearly the whole lease. The store made it after
    /// the last request that found the place still waiting, so the lease can count from that.
    pub(super) fn inherit(&self, handoff: Handoff, in_full: bool, now: Tick) -> Option<Win> {
        let place = self.place.filter(|place| place.ticket == handoff.ticket)?;
        if self.options.mode == Mode::Observer {
            return Some(Win::vacancy(now));
        }
        let freshness = rules::handoff_stale_after(self.options.ttl.get());
        Win::if_fresh(handoff.fence, place.sent, now, freshness)
            .filter(|_| in_full && self.options.takes_handoffs() && !self.may_be_remade)
    }

    fn after_grant(&mut self, fence: u64, sent: Tick, now: Tick) -> Step {
        if let Some(win) = Win::if_fresh(fence, sent, now, self.freshness) {
            return Step::Start(win);
        }
        self.freshness = rules::stale_again_after(self.options.ttl.get());
        self.place = None;
        self.give_up_at = self.give_up_at.min(now + self.store_timeout);
        if now >= self.give_up_at {
            return Step::Fail(BackendError::new("the store is too slow for this ttl"));
        }
        Step::AskAgain(now)
    }

    fn during_grace(&mut self, error: BackendError, sent: Tick, reopens: Tick) -> Step {
        self.give_up_at = if reopens <= self.limits.wait_ends {
            Tick::NEVER
        } else {
            self.give_up_at.min(sent + self.store_timeout)
        };
        self.place = None;
        if self.is_worth_trying(reopens) { Step::AskAgain(reopens) } else { Step::Fail(error) }
    }

    fn after_failure(
        &mut self,
        error: BackendError,
        sent: Tick,
        patience: Duration,
        retry: Tick,
    ) -> Step {
        self.give_up_at = self.give_up_at.min(sent + self.store_timeout);
        // An attempt that was cut short may show only that, and hide the cause.
        let hurried = patience < rules::patience(self.store_timeout) && error.is_transient();
        let error = self.earlier_error.take().filter(|_| hurried).unwrap_or(error);
        if !error.is_transient() || !self.is_worth_trying(retry) {
            return Step::Fail(error);
        }
        self.earlier_error = Some(error);
        Step::AskAgain(retry)
    }

    fn is_worth_trying(&self, at: Tick) -> bool {
        rules::is_worth_trying(at, self.give_up_at, rules::patience(self.store_timeout))
    }
}

#[cfg(test)]
mod tests;
