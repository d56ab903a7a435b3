//! What can go wrong with a locked call.

pub(crate) mod in_body;
mod loss;

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use self::in_body::is_inside_body;
pub use self::loss::LossReason;
use crate::backend::{BackendError, Mode};

/// The name of a lock that was given none.
pub(crate) const UNNAMED: &str = "unnamed";

/// Why a locked call did not give its body's result. Variants follow what a caller does next.
///
/// Only [`Lost`](Self::Lost) means that this call's body started. After any other it is safe to
/// repeat the call, though not a body that [encloses](Self::is_nested) it.
///
/// Keys often hold secrets, so `Display` and `Debug` show the lock's name: the key's template, or
/// what was given to [`name`](crate::LockRequest::name). They show the key itself only under
/// [`trace_keys`](crate::LockManagerBuilder::trace_keys).
#[derive(Clone)]
#[non_exhaustive]
pub enum LockError {
    /// Another caller held the key, or was ahead in its queue, for all of `wait`.
    #[non_exhaustive]
    Busy {
        /// The key that was taken.
        key: String,
        #[doc(hidden)]
        context: ErrorContext,
    },
    /// The store failed. The message gives the cause.
    #[non_exhaustive]
    Backend {
        /// The key that was asked for. Empty when the call concerned no single key.
        key: String,
        /// What the backend reported.
        source: BackendError,
        #[doc(hidden)]
        context: ErrorContext,
    },
    /// The lock was lost after the body started, so the body's work may be partly or wholly done.
    #[non_exhaustive]
    Lost {
        /// The key that was lost.
        key: String,
        /// How it was lost.
        reason: LossReason,
        /// Whether the body ran to its end.
        finished: bool,
        /// Why the last renewal failed, if it did.
        source: Option<Arc<BackendError>>,
        #[doc(hidden)]
        context: ErrorContext,
    },
    /// The request is past a limit, or asks for something that the backend lacks.
    #[non_exhaustive]
    Invalid {
        /// The key that was asked for. Empty when the call concerned no single key.
        key: String,
        /// What is wrong, naming the limit.
        reason: String,
        #[doc(hidden)]
        context: ErrorContext,
    },
    /// The call is nested inside a holder of the same key whose mode cannot admit it.
    #[non_exhaustive]
    Deadlock {
        /// The key that both calls name.
        key: String,
        /// The mode of the enclosing call.
        held: Mode,
        /// The mode of the nested call.
        wanted: Mode,
        #[doc(hidden)]
        context: ErrorContext,
    },
    /// No manager was given, in scope, or installed.
    NoManager,
    /// The manager is shutting down.
    #[non_exhaustive]
    ShuttingDown {
        /// The key that was asked for.
        key: String,
        #[doc(hidden)]
        context: ErrorContext,
    },
}

/// Where an error arose, and what it may show.
#[derive(Clone, Copy, Debug)]
pub struct ErrorContext {
    name: &'static str,
    shows_key: bool,
    nested: bool,
    /// For `Invalid`: the keys are at fault, and not the program.
    blames_keys: bool,
    /// For `Busy`: a call or a guard of the same manager has the key.
    held_here: bool,
}

impl ErrorContext {
    fn here() -> Self {
        Self {
            name: UNNAMED,
            shows_key: false,
            nested: is_inside_body(),
            blames_keys: false,
            held_here: false,
        }
    }
}

/// Binds the two fields that every variant but `NoManager` has.
macro_rules! keyed {
    ($key:pat, $context:pat) => {
        LockError::Busy { key: $key, context: $context }
            | LockError::Backend { key: $key, context: $context, .. }
            | LockError::Lost { key: $key, context: $context, .. }
            | LockError::Invalid { key: $key, context: $context, .. }
            | LockError::Deadlock { key: $key, context: $context, .. }
            | LockError::ShuttingDown { key: $key, context: $context }
    };
}

impl LockError {
    /// The key that the error is about, if it is about one.
    pub fn key(&self) -> Option<&str> {
        let keyed!(key, _context) = self else { return None };
        Some(key.as_str()).filter(|key| !key.is_empty())
    }

    /// Whether this is [`Busy`](Self::Busy).
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Busy { .. })
    }

    /// Whether this is [`Lost`](Self::Lost), the one error after which the call's own body may
    /// have done work.
    pub fn is_lost(&self) -> bool {
        matches!(self, Self::Lost { .. })
    }

    /// Whether the call was made inside another locked body. That body has started, so whoever
    /// asked for it must not simply ask again.
    pub fn is_nested(&self) -> bool {
        matches!(self, keyed!(_, ErrorContext { nested: true, .. }))
    }

    /// Whether this is [`Invalid`](Self::Invalid) because a key is empty or too long, there are
    /// too many, or a ticket is malformed. Those may come from a client's request, while other
    /// mistakes are the program's.
    pub fn is_bad_key(&self) -> bool {
        matches!(self, Self::Invalid { context: ErrorContext { blames_keys: true, .. }, .. })
    }

    /// Whether this is [`Busy`](Self::Busy) on a key that a call or a guard of the same manager
    /// holds, as when a task waits for its own lock. Only 1,024 of the manager's locks are looked at.
    pub fn is_held_here(&self) -> bool {
        matches!(self, Self::Busy { context: ErrorContext { held_here: true, .. }, .. })
    }

    /// Makes a [`Busy`](Self::Busy), as a test of an error handler may need to.
    pub fn busy(key: &str) -> Self {
        Self::Busy { key: key.to_owned(), context: ErrorContext::here() }
    }

    /// Makes a [`Backend`](Self::Backend).
    pub fn backend(key: &str, source: BackendError) -> Self {
        Self::Backend { key: key.to_owned(), source, context: ErrorContext::here() }
    }

    /// Makes a [`Lost`](Self::Lost).
    pub fn lost(key: &str, reason: LossReason, finished: bool) -> Self {
        Self::lost_after(key, reason, finished, None)
    }

    pub(crate) fn lost_after(
        key: &str,
        reason: LossReason,
        finished: bool,
        source: Option<Arc<BackendError>>,
    ) -> Self {
        Self::Lost { key: key.to_owned(), reason, finished, source, context: ErrorContext::here() }
    }

    /// Makes an [`Invalid`](Self::Invalid).
    pub fn invalid(key: &str, reason: impl Into<String>) -> Self {
        Self::Invalid { key: key.to_owned(), reason: reason.into(), context: ErrorContext::here() }
    }

    pub(crate) fn invalid_keys(key: &str, reason: String) -> Self {
        let context = ErrorContext { blames_keys: true, ..ErrorContext::here() };
        Self::Invalid { key: key.to_owned(), reason, context }
    }

    /// Makes a [`Deadlock`](Self::Deadlock).
    pub fn deadlock(key: &str, held: Mode, wanted: Mode) -> Self {
        Self::Deadlock { key: key.to_owned(), held, wanted, context: ErrorContext::here() }
    }

    /// Makes a [`ShuttingDown`](Self::ShuttingDown).
    pub fn shutting_down(key: &str) -> Self {
        Self::ShuttingDown { key: key.to_owned(), context: ErrorContext::here() }
    }

    /// Finishes an error on the caller's thread, as it leaves for the caller.
    #[cold]
    pub(crate) fn about(mut self, name: &'static str, shows_key: bool) -> Self {
        if let keyed!(_, context) = &mut self {
            *context = ErrorContext { name, shows_key, nested: is_inside_body(), ..*context };
        }
        self
    }

    /// For an error that was finished on another thread than the caller's.
    pub(crate) fn raised_here(mut self) -> Self {
        if let keyed!(_, context) = &mut self {
            context.nested = is_inside_body();
        }
        self
    }

    /// Notes whether the key of a `Busy` `is_held` by the same manager.
    pub(crate) fn blaming(mut self, is_held: impl FnOnce(&str) -> bool) -> Self {
        if let Self::Busy { key, context } = &mut self {
            context.held_here = is_held(key);
        }
        self
    }

    /// The key or the name, whichever may be shown. An over-long key is cut short.
    fn shown(&self) -> Option<&str> {
        let keyed!(key, context) = self else { return None };
        if context.shows_key && !key.is_empty() {
            return Some(key.char_indices().nth(200).map_or(key, |(cut, _)| &key[..cut]));
        }
        Some(context.name).filter(|&name| name != UNNAMED)
    }
}

/// Lets `?` carry a failure to connect out of a function that returns [`LockError`].
impl From<BackendError> for LockError {
    fn from(source: BackendError) -> Self {
        Self::backend("", source)
    }
}

impl fmt::Display for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.shown();
        let lock = shown.map_or_else(|| "the lock".to_owned(), |name| format!("lock {name:?}"));
        let after = |word| shown.map(|name| format!(" {word} {name:?}")).unwrap_or_default();
        match self {
            Self::Busy { .. } if self.is_held_here() => {
                write!(f, "{lock} is busy: this process holds it")
            }
            Self::Busy { .. } => write!(f, "{lock} is busy"),
            Self::Backend { source, .. } => {
                write!(f, "the lock store failed{}: {source}", after("for"))
            }
            Self::Lost { reason, finished, source, .. } => {
                let work = if *finished { "ran to its end" } else { "was stopped" };
                write!(f, "{lock} was lost and the work {work}: {reason}")?;
                source.iter().try_for_each(|error| write!(f, "; the last renewal failed: {error}"))
            }
            Self::Invalid { reason, .. } => {
                write!(f, "invalid use of a lock{}: {reason}", after("named"))
            }
            Self::Deadlock { held, wanted, .. } => write!(
                f,
                "{lock} is held as {held} by an enclosing call, so asking for it as {wanted} \
                 would deadlock"
            ),
            Self::NoManager => f.write_str(
                "no lock manager: call `LockManager::new(backend).install()` at start-up, \
                 or `install_for_runtime()` in a test",
            ),
            Self::ShuttingDown { .. } => {
                write!(f, "{lock} was refused because its manager is shutting down")
            }
        }
    }
}

impl fmt::Debug for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (variant, fields): (_, &[(_, &dyn fmt::Debug)]) = match self {
            Self::Busy { .. } => ("Busy", &[]),
            Self::Backend { source, .. } => ("Backend", &[("source", source)]),
            Self::Lost { reason, finished, source, .. } => {
                ("Lost", &[("reason", reason), ("finished", finished), ("source", source)])
            }
            Self::Invalid { reason, .. } => ("Invalid", &[("reason", reason)]),
            Self::Deadlock { held, wanted, .. } => {
                ("Deadlock", &[("held", held), ("wanted", wanted)])
            }
            Self::NoManager => return f.write_str("NoManager"),
            Self::ShuttingDown { .. } => ("ShuttingDown", &[]),
        };
        let mut out = f.debug_struct(variant);
        out.field("lock", &self.shown().unwrap_or(UNNAMED));
        for (name, value) in fields {
            out.field(name, value);
        }
        out.finish_non_exhaustive()
    }
}

/// The message has the store's own, so the chain goes on from what caused that.
impl Error for LockError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Backend { source, .. } => source.source(),
            Self::Lost { source, .. } => source.as_ref()?.source(),
            _ => None,
        }
    }
}
