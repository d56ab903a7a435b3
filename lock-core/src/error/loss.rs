//! The ways in which a lease ends.

use std::error::Error;
use std::fmt;

/// Why a lease is no longer held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossReason {
    /// No renewal was confirmed in time, or a fixed lease reached its end.
    Expired,
    /// The store no longer has this holder: the key was deleted, or the store lost its data.
    Gone,
    /// Someone forced its release.
    Revoked,
    /// It was held for `max_hold`.
    MaxHold,
    /// This process is a child of `fork`, and the lock stays with its parent.
    Forked,
    /// The holder let go. Only a [`Lease`](crate::Lease) that outlives its call sees this.
    Released,
}

impl fmt::Display for LossReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "its lease ran out before a renewal was confirmed",
            Self::Gone => "the store no longer has it",
            Self::Revoked => "its release was forced",
            Self::MaxHold => "it was held for longer than max_hold",
            Self::Forked => "it belongs to the process that this one was forked from",
            Self::Released => "its holder released it",
        })
    }
}

impl Error for LossReason {}
