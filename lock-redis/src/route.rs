//! Where and how a call is sent next, after each outcome. No I/O.

use lock_core::backend::Claim;
use lock_core::{BackendError, Mode};

use crate::failure::{Failure, Remedy};
use crate::format::layout::Slot;
use crate::script::op::{Action, Answer, Delivery, Op, Outcome};

/// More redirects than any one call needs. Past it the manager retries, after a pause.
const MOST_HOPS: u8 = 7;

/// One call's way so far.
pub(crate) struct Route {
    action: Action,
    pub(crate) slot: Slot,
    delivery: Delivery,
    hops: u8,
    /// Other holders are likely, and to find that out would take a round trip.
    guesses_group: bool,
}

pub(crate) enum Turn {
    Done(Result<Answer, BackendError>),
    /// Send it to the same server again.
    Again,
    /// The same, now that batches must keep to one slot.
    SplitBySlot,
    /// Send it to this host and port. If it has `moved`, the slot lives there from now on.
    Redirect {
        host: String,
        port: u16,
        moved: bool,
    },
    /// Ask the arbiter, and then fail.
    Consult(BackendError),
}

impl Route {
    pub(crate) fn new(action: Action, claim: &Claim, slot: Slot) -> Self {
        let guesses_group = action == Action::Renew && claim.mode() != Mode::Exclusive;
        let action = if guesses_group { Action::RenewInGroup } else { action };
        Self { action, slot, delivery: Delivery::Batched, hops: 0, guesses_group }
    }

    pub(crate) fn op(&self, claim: &Claim) -> Op {
        Op { action: self.action, claim: claim.clone(), slot: self.slot, delivery: self.delivery }
    }

    /// Repeats a call only after an answer which shows that it had no effect.
    pub(crate) fn after(&mut self, outcome: Outcome, claim: &Claim) -> Turn {
        self.hops += 1;
        match outcome {
            Ok(Answer::InGroup) if self.action == Action::Renew => {
                self.action = Action::RenewInGroup;
                Turn::Again
            }
            Ok(answer) if self.action != Action::ReleaseBare || answer == Answer::Done => {
                Turn::Done(Ok(answer))
            }
            Ok(_) => {
                Turn::Done(Err(BackendError::unavailable("the lock's cluster slot is migrating")))
            }
            Err(failure) => self.after_failure(failure, claim),
        }
    }

    fn after_failure(&mut self, Failure { remedy, error }: Failure, claim: &Claim) -> Turn {
        match remedy {
            _ if self.hops >= MOST_HOPS => return Turn::Done(Err(error)),
            Remedy::Moved(host, port) => {
                self.delivery = Delivery::Alone;
                return Turn::Redirect { host, port, moved: true };
            }
            // A group's keys may not exist, which a migrating slot does not allow.
            Remedy::Ask(..) | Remedy::Migrating if self.guesses_group => {
                (self.action, self.guesses_group) = (Action::Renew, false);
            }
            // The answer to a batch may be about another of its keys.
            Remedy::Ask(..) | Remedy::Migrating | Remedy::SendAlone
                if self.delivery == Delivery::Batched =>
            {
                self.delivery = Delivery::Alone;
            }
            Remedy::Ask(..) | Remedy::Migrating
                if self.action == Action::Release && claim.min_hold().is_zero() =>
            {
                self.action = Action::ReleaseBare;
            }
            Remedy::Ask(host, port) => {
                self.delivery = Delivery::Asking;
                return Turn::Redirect { host, port, moved: false };
            }
            Remedy::Consult => return Turn::Consult(error),
            Remedy::SplitBySlot => return Turn::SplitBySlot,
            _ => return Turn::Done(Err(error)),
        }
        Turn::Again
    }
}
