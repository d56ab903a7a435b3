//! Sorts the driver's errors by what the manager should do next.

use std::io::ErrorKind;

use lock_core::BackendError;
use lock_sql::server::{Failure, NoConnection};
use mysql_async::{Error, IoError, ServerError};

pub(crate) const ROW_WAIT: u16 = 1205;
pub(crate) const DEADLOCK: u16 = 1213;
pub(crate) const NEEDS_PRIVILEGE: u16 = 1227;
pub(crate) const SYNTAX: u16 = 1064;
const NO_TABLE: u16 = 1146;
const NO_SUCH_CONNECTION: u16 = 1094;
const SHUTTING_DOWN: u16 = 1053;

/// The first is from the guard that stops an account which may write to a read-only server.
const READ_ONLY: [u16; 4] = [1048, 1290, 1792, 1836];
/// With the last two, the table is full or a trigger objects.
const PASSING: [u16; 5] = [ROW_WAIT, DEADLOCK, NO_SUCH_CONNECTION, 1114, 1644];
/// A row is too long for `max_allowed_packet`, or the binary log cannot take rows.
const LASTING: [u16; 2] = [1301, 1665];
/// Their messages quote rows or statements, and so keys.
const QUOTING: [u16; 3] = [SYNTAX, 1062, 1586];

/// A statement that the server undid.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Undone {
    message: String,
    code: u16,
}

/// The server's number for why it undid a statement.
pub(crate) fn code(error: &BackendError) -> Option<u16> {
    error.cause().downcast_ref().map(|undone: &Undone| undone.code)
}

pub(crate) fn of_connecting(server: &str, error: &Error) -> NoConnection {
    let (lasting, turned_away) = match error {
        Error::Server(refusal) => (is_lasting(refusal), refusal.code != SHUTTING_DOWN),
        // This is how rustls reports a certificate that it does not trust.
        Error::Io(IoError::Io(cause)) => (cause.kind() == ErrorKind::InvalidData, false),
        Error::Driver(mysql_async::DriverError::ConnectionClosed) => (false, false),
        _ => (true, false),
    };
    let message = format!("cannot connect to {server}: {}", describe(error));
    let error =
        if lasting { BackendError::refused(message) } else { BackendError::unavailable(message) };
    NoConnection { error, turned_away }
}

/// Only some errors show that a statement had no effect. Others may come from its commit, or from a
/// proxy that lost its server.
pub(crate) fn of_statement(error: &Error) -> Failure {
    let message = format!("MySQL: {}", describe(error));
    let Error::Server(refusal) = error else { return Failure::Broken(BackendError::new(message)) };
    let undone = Undone { message, code: refusal.code };
    match refusal.code {
        // The next call makes it again, or says why not.
        NO_TABLE => Failure::NoTable(BackendError::unavailable(undone)),
        code if READ_ONLY.contains(&code) => Failure::Unfit(read_only()),
        code if PASSING.contains(&code) => Failure::Undone(BackendError::unavailable(undone)),
        _ if is_lasting(refusal) => Failure::Undone(BackendError::refused(undone)),
        _ => Failure::Broken(BackendError::new(undone.message)),
    }
}

/// Transient, because a failover may be under way.
pub(crate) fn read_only() -> BackendError {
    BackendError::unavailable("MySQL has read_only on, as a replica has: locks need the primary")
}

pub(crate) fn malformed() -> Failure {
    Failure::Broken(BackendError::new("MySQL gave a malformed answer"))
}

/// Bad logins, and missing rights and objects. A user's limit on connections passes.
fn is_lasting(refusal: &ServerError) -> bool {
    let is_limit = [1203, 1226].contains(&refusal.code);
    LASTING.contains(&refusal.code)
        || (!is_limit && ["28", "3D", "42"].iter().any(|class| refusal.state.starts_with(class)))
}

fn describe(error: &Error) -> String {
    match error {
        Error::Server(ServerError { code, .. }) if QUOTING.contains(code) => {
            format!("error {code}")
        }
        Error::Server(ServerError { code, message, .. }) => format!("{message} (error {code})"),
        Error::Io(IoError::Io(cause)) => cause.to_string(),
        Error::Driver(mysql_async::DriverError::NoClientSslFlagFromServer) => {
            "the server has no TLS, which the URL requires".to_owned()
        }
        other => other.to_string(),
    }
}
