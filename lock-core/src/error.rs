//! What can go wrong with a locked call.

use std::fmt;

use crate::backend::{BackendError, Mode};

/// Why a locked call did not give its body's result. Variants follow what a caller does next.
///
/// Only [`Lost`](Self::Lost) means that the body started. After any other, a retry is safe.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// Another caller held the key, or was ahead in its queue, for all of `wait`.
    #[error("lock {key:?} is busy")]
    #[non_exhaustive]
    Busy {
        /// The key that was taken.
        key: String,
    },
    /// The store failed. The cause is in [`source`](std::error::Error::source).
    #[error("the lock store failed{}: {source}", Naming(" for", key))]
    #[non_exhaustive]
    Backend {
        /// The key that was asked for. Empty when the call concerned no single key.
        key: String,
        /// What the backend reported.
        source: BackendError,
    },
    /// The lock was lost after the body started, so the body's work may be partly or wholly done.
    #[error("lock {key:?} was lost and the work {}: {reason}", if *finished { "ran to its end" } else { "was stopped" })]
    #[non_exhaustive]
    Lost {
        /// The key that was lost.
        key: String,
        /// How it was lost.
        reason: LossReason,
        /// Whether the body ran to its end.
        finished: bool,
    },
    /// The request is past a limit, or asks for something that the backend lacks.
    #[error("invalid use of a lock{}: {reason}", Naming(" named", key))]
    #[non_exhaustive]
    Invalid {
        /// The key that was asked for. Empty when the call concerned no single key.
        key: String,
        /// What is wrong, naming the limit.
        reason: String,
    },
    /// The call is nested inside a holder of the same key whose mode cannot admit it.
    #[error(
        "lock {key:?} is held as {held} by an enclosing call, so asking for it as {wanted} would deadlock"
    )]
    #[non_exhaustive]
    Deadlock {
        /// The key that both calls name.
        key: String,
        /// The mode of the enclosing call.
        held: Mode,
        /// The mode of the nested call.
        wanted: Mode,
    },
    /// No manager was given, in scope, or installed.
    #[error(
        "no lock manager: call `LockManager::new(backend).install()` at start-up, \
         or `install_for_runtime()` in a test"
    )]
    NoManager,
    /// The manager is shutting down.
    #[error("lock {key:?} was refused because its manager is shutting down")]
    #[non_exhaustive]
    ShuttingDown {
        /// The key that was asked for.
        key: String,
    },
}

impl LockError {
    /// The key that the error is about, if it is about one.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Busy { key }
            | Self::Backend { key, .. }
            | Self::Lost { key, .. }
            | Self::Invalid { key, .. }
            | Self::Deadlock { key, .. }
            | Self::ShuttingDown { key } => Some(key.as_str()).filter(|key| !key.is_empty()),
            Self::NoManager => None,
        }
    }

    /// Whether this is [`Busy`](Self::Busy).
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Busy { .. })
    }

    /// Whether this is [`Lost`](Self::Lost), the one error after which work may have been done.
    pub fn is_lost(&self) -> bool {
        matches!(self, Self::Lost { .. })
    }

    pub(crate) fn invalid(key: &str, reason: impl Into<String>) -> Self {
        Self::Invalid { key: key.to_owned(), reason: reason.into() }
    }

    pub(crate) fn backend(key: &str, source: BackendError) -> Self {
        Self::Backend { key: key.to_owned(), source }
    }

    /// A word for spans, free of the key.
    pub(crate) fn outcome(&self) -> &'static str {
        match self {
            Self::Busy { .. } => "busy",
            Self::Backend { .. } => "backend",
            Self::Lost { .. } => "lost",
            Self::Invalid { .. } => "invalid",
            Self::Deadlock { .. } => "deadlock",
            Self::NoManager => "no_manager",
            Self::ShuttingDown { .. } => "shutting_down",
        }
    }
}

/// Lets `?` carry a failure to connect out of a function that returns [`LockError`].
impl From<BackendError> for LockError {
    fn from(source: BackendError) -> Self {
        Self::backend("", source)
    }
}

/// Names a key after a preposition, if there is one. An over-long key is cut short.
struct Naming<'a>(&'static str, &'a str);

impl fmt::Display for Naming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(preposition, key) = *self;
        match key.char_indices().nth(200) {
            _ if key.is_empty() => Ok(()),
            Some((cut, _)) => write!(f, "{preposition} {:?}...", &key[..cut]),
            None => write!(f, "{preposition} {key:?}"),
        }
    }
}

/// Why a lease is no longer held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LossReason {
    /// No renewal was confirmed in time, or a fixed lease reached its end.
    #[error("its lease ran out before a renewal was confirmed")]
    Expired,
    /// The store no longer has this holder: the key was deleted, or the store lost its data.
    #[error("the store no longer has it")]
    Gone,
    /// Someone forced its release.
    #[error("its release was forced")]
    Revoked,
    /// It was held for `max_hold`.
    #[error("it was held for longer than max_hold")]
    MaxHold,
    /// The holder let go. Only a [`Lease`](crate::Lease) that outlives its call sees this.
    #[error("its holder released it")]
    Released,
}
