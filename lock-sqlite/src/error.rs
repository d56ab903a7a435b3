//! Sorts SQLite's errors by what the manager should do next.

use std::path::Path;

use lock_core::BackendError;
use rusqlite::ErrorCode;

/// Why some work on the file was not done.
pub(crate) enum Failure {
    Sqlite(rusqlite::Error),
    Other(BackendError),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<BackendError> for Failure {
    fn from(error: BackendError) -> Self {
        Self::Other(error)
    }
}

impl Failure {
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
    }

    pub(crate) fn into_error(self, path: &Path) -> BackendError {
        let (is_busy, path) = (self.is_busy(), path.display());
        let error = match self {
            Self::Other(error) => return error,
            Self::Sqlite(error) => error,
        };
        let message = format!("SQLite at {path}: {error}");
        match error.sqlite_error_code() {
            _ if is_busy => BackendError::unavailable(format!(
                "another process keeps {path} locked, as one that is frozen in a write does"
            )),
            Some(ErrorCode::DiskFull) => BackendError::unavailable(message),
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
                BackendError::refused(format!(
                    "{message}. Every process must be able to write to the file and its directory"
                ))
            }
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                BackendError::refused(message)
            }
            _ => BackendError::new(message),
        }
    }
}
