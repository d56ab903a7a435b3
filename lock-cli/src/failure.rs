//! Why `lockctl` gives up, as one line and an exit status.

use std::error::Error;
use std::fmt::Display;

use lock_core::LockError;

/// Numbered as in `sysexits.h`, and as shells do.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Status {
    Usage = 64,
    Store = 69,
    System = 71,
    Busy = 75,
    Lost = 76,
    CannotExecute = 126,
    NotFound = 127,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(status: Status, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(crate) fn system<E: Display>(what: &'static str) -> impl Fn(E) -> Self {
        move |error| Self::new(Status::System, format_args!("{what}: {error}"))
    }

    pub(crate) fn with_causes(status: Status, error: &dyn Error) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self { status, message }
    }
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        let status = match error {
            LockError::Busy { .. } => Status::Busy,
            LockError::Lost { .. } => Status::Lost,
            LockError::Invalid { .. } => Status::Usage,
            _ => Status::Store,
        };
        Self::with_causes(status, &error)
    }
}
