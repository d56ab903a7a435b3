//! A failure of the store.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

type Cause = Box<dyn Error + Send + Sync + 'static>;

/// A failure of the store. It displays as its cause, which must name neither keys nor passwords.
///
/// The constructor tells the manager whether to try again, and whether to clean up.
#[derive(Clone)]
pub struct BackendError(Box<Details>);

/// Boxed, since every answer has room for an error.
#[derive(Clone)]
struct Details {
    kind: Kind,
    retry_after: Option<Duration>,
    cause: Arc<dyn Error + Send + Sync + 'static>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Unknown,
    Unavailable,
    Refused,
}

impl BackendError {
    /// The call may or may not have taken effect, as after a cut link. Safe for any failure.
    pub fn new(cause: impl Into<Cause>) -> Self {
        Self(Box::new(Details {
            kind: Kind::Unknown,
            retry_after: None,
            cause: cause.into().into(),
        }))
    }

    /// The call had no effect, and may work in a moment, as when a connection is refused.
    pub fn unavailable(cause: impl Into<Cause>) -> Self {
        Self::new(cause).of_kind(Kind::Unavailable)
    }

    /// The call had no effect, and will fail again until someone acts, as with a wrong password.
    pub fn refused(cause: impl Into<Cause>) -> Self {
        Self::new(cause).of_kind(Kind::Refused)
    }

    /// The answer to an acquire that [may not be sent](super::Claim::may_send).
    pub fn unsent() -> Self {
        Self::unavailable("its caller has gone")
    }

    /// The same failure, for a call that is sure to fail until `pause` has passed, as during a
    /// grace. A caller whose `wait` is long enough sits it out.
    #[must_use]
    pub fn with_retry_after(mut self, pause: Duration) -> Self {
        self.0.retry_after = Some(pause);
        self
    }

    /// The same failure, for a call that the store may have carried out.
    #[must_use]
    pub fn with_effect(self) -> Self {
        self.of_kind(Kind::Unknown)
    }

    /// The same failure, in a step that comes before the one that would have carried out the call.
    #[must_use]
    pub fn without_effect(self) -> Self {
        if self.may_have_applied() { self.of_kind(Kind::Unavailable) } else { self }
    }

    /// How long the same call is sure to fail, if that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Whether the same call may work in a moment.
    pub fn is_transient(&self) -> bool {
        self.0.kind != Kind::Refused
    }

    /// Whether the store may have carried out the call, or may yet do so.
    pub fn may_have_applied(&self) -> bool {
        self.0.kind == Kind::Unknown
    }

    /// The backend's own error, for downcasting.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0.cause
    }

    fn of_kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }
}

impl fmt::Debug for BackendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackendError")
            .field("kind", &self.0.kind)
            .field("retry_after", &self.0.retry_after)
            .field("cause", &self.0.cause)
            .finish()
    }
}

impl fmt::Display for BackendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.cause, f)
    }
}

impl Error for BackendError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.cause.source()
    }
}
