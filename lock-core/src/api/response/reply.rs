//! The one mapping from errors to replies. Its texts are constants, so no key can reach a client.

use crate::error::LockError;

/// Plain numbers, because the frameworks do not share their types.
#[allow(dead_code, reason = "each framework reads only the fields of its own protocol")]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) headers: &'static [(&'static str, &'static str)],
    pub(super) grpc_code: i32,
    /// Printable ASCII without `%`, so that it is a valid `grpc-message` as it stands.
    pub(super) message: &'static str,
}

const TEXT: (&str, &str) = ("content-type", "text/plain; charset=utf-8");

const INVALID_ARGUMENT: i32 = 3;
const ABORTED: i32 = 10;
const INTERNAL: i32 = 13;
const UNAVAILABLE: i32 = 14;

impl Reply {
    pub(super) fn of(error: &LockError) -> Self {
        let plain =
            |status, grpc_code, message| Self { status, headers: &[TEXT], grpc_code, message };
        match error {
            // Clients and proxies retry a 409 or a 503 by themselves, and work has started.
            _ if error.is_lost() || error.is_nested() => plain(
                500,
                INTERNAL,
                "the request was interrupted and may have taken effect; check before repeating it",
            ),
            LockError::Busy { .. } => Self {
                headers: &[TEXT, ("retry-after", "1")],
                ..plain(409, ABORTED, "the resource is busy; try again")
            },
            LockError::Backend { .. } | LockError::ShuttingDown { .. } => {
                plain(503, UNAVAILABLE, "the service is unavailable; try again")
            }
            _ if error.is_bad_key() => {
                plain(400, INVALID_ARGUMENT, "the request does not name a valid lock")
            }
            _ => plain(500, INTERNAL, "internal error"),
        }
    }

    /// The reply, with a log of the cause that it hides. A loss was logged when it happened.
    pub(super) fn send(error: &LockError) -> Self {
        match error {
            LockError::Backend { source, .. } => {
                tracing::warn!(error = %source, "request refused: the lock store failed");
            }
            LockError::Invalid { reason, .. } => {
                tracing::warn!(%reason, "request refused: invalid lock request");
            }
            LockError::Deadlock { held, wanted, .. } => {
                tracing::error!(%held, %wanted, "request failed: a nested lock would deadlock");
            }
            LockError::NoManager => tracing::error!(%error, "request failed"),
            LockError::Busy { .. } | LockError::ShuttingDown { .. } if error.is_nested() => {
                tracing::warn!(%error, "request failed inside a locked body");
            }
            LockError::Busy { .. } | LockError::Lost { .. } | LockError::ShuttingDown { .. } => {}
        }
        Self::of(error)
    }
}
