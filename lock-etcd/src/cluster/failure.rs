//! Sorts etcd's errors by what should happen next. Only their texts tell them apart, and those name
//! no key.

use std::error::Error;
use std::io;

use lock_core::BackendError;
use lock_tls::rustls;
use tonic::{Code, Status};

use crate::rpc::Member;

pub(crate) const FULL: &str = "etcd's database is full. It keeps every old revision until \
    compaction, so set --auto-compaction-retention. To recover, run etcdctl compact, defrag and \
    alarm disarm";

pub(crate) enum Failure {
    /// The call had no effect, and may work after a login.
    NeedsLogin(BackendError),
    /// Someone logged in to a cluster that has no users.
    NoLogins,
    /// Another member may do better.
    OfMember(BackendError),
    OfCall(BackendError),
}

/// A lease that the store no longer has.
#[derive(Debug, thiserror::Error)]
#[error("etcd no longer has a lease that was in use")]
pub(crate) struct LeaseGone;

/// A connection that failed, with no word from etcd.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Disconnected(String);

impl Failure {
    pub(super) fn of(member: &Member, status: &Status) -> Self {
        let Some(text) = status.message().strip_prefix("etcdserver: ") else {
            return Self::OfMember(of_transport(member, status));
        };
        let said = format!("etcd: {text}");
        let refused = |cure: &str| BackendError::refused(format!("{said}{cure}"));
        match text {
            "invalid auth token" | "revision of auth store is old" => {
                Self::NeedsLogin(BackendError::unavailable(said))
            }
            "user name is empty" => {
                Self::NeedsLogin(BackendError::refused("etcd requires a login"))
            }
            "authentication is not enabled" => Self::NoLogins,
            "permission denied" => {
                Self::OfCall(refused("; locks need a role with readwrite on their prefix"))
            }
            "too many operations in txn request" => {
                Self::OfCall(refused("; locks need a --max-txn-ops of at least 128"))
            }
            "requested lease not found" => Self::OfCall(BackendError::unavailable(LeaseGone)),
            "too many requests" => Self::OfCall(BackendError::unavailable(said)),
            // It may follow a write that took effect.
            "mvcc: database space exceeded" => Self::OfCall(BackendError::new(FULL)),
            _ if status.code() == Code::InvalidArgument => Self::OfCall(refused("")),
            _ => Self::OfMember(BackendError::new(format!("etcd at {member}: {text}"))),
        }
    }

    pub(super) fn into_error(self) -> BackendError {
        match self {
            Self::NeedsLogin(error) | Self::OfMember(error) | Self::OfCall(error) => error,
            Self::NoLogins => BackendError::unavailable("etcd has switched its logins off"),
        }
    }
}

pub(super) fn of_transport(member: &Member, error: &(dyn Error + 'static)) -> BackendError {
    let root = std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error);
    let message = match root.downcast_ref::<Status>() {
        Some(status) => format!("etcd at {member}: {}", status.message()),
        None => format!("etcd at {member}: {root}"),
    };
    let inner = root.downcast_ref().and_then(io::Error::get_ref);
    match inner.and_then(|it| it.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => BackendError::refused(message),
        _ => BackendError::new(Disconnected(message)),
    }
}

pub(crate) fn malformed() -> BackendError {
    BackendError::new("etcd gave a malformed answer; locks need version 3.4 or later")
}
