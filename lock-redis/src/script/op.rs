//! One call on its way to a server, and what comes back.

use lock_core::backend::{Claim, Revocation};
use redis::Value;

use crate::failure::Failure;
use crate::format::layout::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Acquire,
    Release,
    /// Of all holders, or of the one whose token the claim presents as its ticket.
    Revoke(Revocation),
    Renew,
    /// A renewal whose key may have several holders.
    RenewInGroup,
    /// Deletes a sole holder's key and serves no queue. It works while the slot migrates.
    ReleaseBare,
    Inspect,
}

impl Action {
    /// Whether the answer counts only once replicas have it.
    pub(crate) fn needs_replicas(self) -> bool {
        self == Self::Acquire || self.is_renewal()
    }

    pub(crate) fn is_renewal(self) -> bool {
        matches!(self, Self::Renew | Self::RenewInGroup)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    Batched,
    /// In a script call of its own, after its batch was refused whole.
    Alone,
    /// Alone and after ASKING, to a node that is importing the slot.
    Asking,
}

pub(crate) struct Op {
    pub(crate) action: Action,
    pub(crate) claim: Claim,
    pub(crate) slot: Slot,
    pub(crate) delivery: Delivery,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    Granted { fence: u64 },
    Queued { ticket: u64, notified: bool },
    Busy,
    Vacant,
    Done,
    NotHeld,
    Revoked,
    InGroup,
    Count(usize),
    Snapshot(Box<Value>),
}

pub(crate) type Outcome = Result<Answer, Failure>;

/// An op, and the index of its outcome.
pub(crate) type Member<'a> = (usize, &'a Op);
