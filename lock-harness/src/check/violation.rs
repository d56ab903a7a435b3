//! The rules, and the record of a broken one.

use std::fmt::Debug;

use crate::clock::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    /// Conflicting bodies ran at once.
    Overlap,
    /// A token was repeated or fell, or a re-entry did not have its holder's.
    Token,
    /// An increment was overwritten, or a rightful holder was refused.
    LostUpdate,
    /// The fenced store served a holder after its successor.
    StaleAccess,
    /// The store dropped a held lock, with no fault that loses data.
    Forgotten,
    /// A lease ran out although the store was in reach for most of it.
    NeedlessLoss,
    /// A body entered before its predecessor's `min_hold` had ended.
    MinHold,
    OncePer,
    /// A lease reached past `max_hold` or its fixed end, or `max_hold` struck early.
    HoldLimit,
    /// `wait_free` returned while an earlier body still ran.
    NotFree,
    /// Work did not resume in time.
    NoProgress,
    /// Something stayed in the store that no fault explains.
    Leftover,
    /// A worker met an error that no fault explains.
    Surprise,
}

#[derive(Debug)]
pub(crate) struct Violation {
    pub(crate) rule: Rule,
    pub(crate) at: Time,
    pub(crate) evidence: Vec<String>,
}

impl Violation {
    pub(super) fn new(
        rule: Rule,
        at: Time,
        evidence: impl IntoIterator<Item = impl Debug>,
    ) -> Self {
        Self { rule, at, evidence: evidence.into_iter().map(|item| format!("{item:?}")).collect() }
    }
}
