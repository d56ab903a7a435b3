//! Sorts the driver's errors by what the manager should do next.

use std::error::Error as _;
use std::io;

use lock_core::BackendError;
use lock_sql::server::Failure;
use tokio_postgres::Error;
use tokio_postgres::error::{DbError, Severity, SqlState};

/// The SQLSTATE classes for missing rights and objects, unsupported features and bad data.
const LASTING: [&str; 6] = ["0A", "22", "28", "3D", "3F", "42"];

/// A statement that the server undid.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Undone {
    message: String,
    state: SqlState,
}

fn state(error: &BackendError) -> Option<&SqlState> {
    error.cause().downcast_ref().map(|undone: &Undone| &undone.state)
}

/// Whether a statement gave up waiting for another transaction's lock.
pub(crate) fn is_row_wait(error: &BackendError) -> bool {
    state(error) == Some(&SqlState::LOCK_NOT_AVAILABLE)
}

pub(crate) fn is_bad_data(error: &BackendError) -> bool {
    state(error).is_some_and(|state| state.code().starts_with("22"))
}

pub(crate) fn of_connecting(servers: &str, error: &Error) -> BackendError {
    let io_kind = error.source().and_then(|cause| cause.downcast_ref()).map(io::Error::kind);
    let lasting = match (error.as_db_error(), io_kind) {
        (Some(refusal), _) => is_lasting(refusal),
        // This is how rustls reports a certificate that it does not trust.
        (None, Some(kind)) => kind == io::ErrorKind::InvalidData,
        (None, None) => !error.is_closed(),
    };
    let message = format!("cannot connect to PostgreSQL at {servers}: {}", describe(error));
    if lasting { BackendError::refused(message) } else { BackendError::unavailable(message) }
}

pub(crate) fn of_statement(error: &Error) -> BackendError {
    let message = format!("PostgreSQL: {}", describe(error));
    match rollback(error) {
        Some(refusal) if *refusal.code() == SqlState::READ_ONLY_SQL_TRANSACTION => read_only(),
        Some(refusal) => {
            let undone = Undone { message, state: refusal.code().clone() };
            if is_lasting(refusal) {
                BackendError::refused(undone)
            } else {
                BackendError::unavailable(undone)
            }
        }
        None => BackendError::new(message),
    }
}

/// Transient, because a failover may be under way.
pub(crate) fn read_only() -> BackendError {
    BackendError::unavailable("PostgreSQL is read-only, as a standby is: locks need the primary")
}

/// Whether a server that is up refused this connection, as when it is full.
pub(crate) fn turns_away(error: &Error) -> bool {
    error.code().is_some_and(|state| *state != SqlState::CANNOT_CONNECT_NOW)
}

/// Whether the statement lost a race and was undone, as happens above `READ COMMITTED`.
pub(crate) fn is_collision(error: &Error) -> bool {
    error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE)
}

pub(crate) fn failure(error: &Error) -> Failure {
    let cause = of_statement(error);
    match rollback(error).map(DbError::code) {
        None => Failure::Broken(cause),
        Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => Failure::Unfit(cause),
        Some(&SqlState::UNDEFINED_TABLE) => Failure::NoTable(cause),
        Some(_) => Failure::Undone(cause),
    }
}

pub(crate) fn malformed() -> BackendError {
    BackendError::new("PostgreSQL gave a malformed answer")
}

/// The server's word that it undid the statement. A pooler that lost its server cannot know.
fn rollback(error: &Error) -> Option<&DbError> {
    error.as_db_error().filter(|refusal| {
        refusal.parsed_severity() == Some(Severity::Error)
            && !refusal.code().code().starts_with("08")
    })
}

fn is_lasting(refusal: &DbError) -> bool {
    LASTING.iter().any(|class| refusal.code().code().starts_with(class))
}

/// Leaves out DETAIL and CONTEXT, which quote rows and so keys.
fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => format!("{} (SQLSTATE {})", refusal.message(), refusal.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
