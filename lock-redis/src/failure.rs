//! Sorts Redis's errors by what to do next, and keeps keys and passwords out of them.

use std::error::Error;
use std::io;

use lock_core::BackendError;
use redis::{ErrorKind, RedisError, ServerError};

const UNTRUSTED: &str = "Name its authority, or its own certificate, with `tls_ca=PATH`, and use a \
    host name that it has. A URL that ends in `#insecure` checks nothing";

const NO_TLS: &str = "If it has no TLS, use redis://. If it wants a client certificate, set `tls_cert` and `tls_key`";

const HUNG_UP: &str = "If it expects TLS, use rediss://. If it is twemproxy, which lacks commands \
    that locks need, connect to Redis itself";

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) remedy: Remedy,
    /// What the caller is told if the remedy does not help.
    pub(crate) error: BackendError,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// The slot lives at this host and port.
    Moved(String, u16),
    /// The slot is migrating, and this call's keys are not here.
    Ask(String, u16),
    /// The slot is migrating, and only calls whose keys all exist can run.
    Migrating,
    /// The server is sharded, so a batch must keep to one slot.
    SplitBySlot,
    /// One call may have had its whole batch refused.
    SendAlone,
    /// The script is not cached.
    SendSource,
    /// This server may not be the primary any more.
    FindPrimary,
    /// With fewer replicas than it had, this server needs an arbiter's word that it is the primary.
    Consult,
    None,
}

impl Failure {
    pub(crate) fn new(remedy: Remedy, error: BackendError) -> Self {
        Self { remedy, error }
    }

    pub(crate) fn is_redirect(&self) -> bool {
        matches!(self.remedy, Remedy::Moved(..) | Remedy::Ask(..))
    }

    /// For a failure in a step that comes before the call is sent.
    pub(crate) fn without_effect(self) -> Self {
        Self { error: self.error.without_effect(), ..self }
    }

    pub(crate) fn from_error_reply(server: &str, error: &ServerError) -> Self {
        Self::from_reply(
            server,
            &format!("{} {}", error.code(), error.details().unwrap_or_default()),
        )
    }

    /// An error reply, or an error that a script caught. Older servers wrap the latter in prose.
    pub(crate) fn from_reply(server: &str, text: &str) -> Self {
        let hint = match text {
            _ if text.starts_with("NOAUTH") => " Use redis://:PASSWORD@host.",
            _ if text.contains("undeclared key") => {
                ". Start Dragonfly with --default_lua_flags=allow-undeclared-keys."
            }
            _ => "",
        };
        let message = format!("Redis at {server}: {}{hint}", redact(text));
        let mut words = text.split(' ');
        let code = words.next();
        let (host, port) = words.nth(1).and_then(split_address).unwrap_or_default();
        let host = host_named_by(server, host).to_owned();
        let says = |codes: &[&str]| text.split([' ', '-']).any(|word| codes.contains(&word));
        let (remedy, kind): (_, fn(String) -> BackendError) = match code {
            Some("MOVED") => (Remedy::Moved(host, port), BackendError::unavailable),
            Some("ASK") => (Remedy::Ask(host, port), BackendError::unavailable),
            Some("TRYAGAIN") => (Remedy::Migrating, BackendError::unavailable),
            Some("NOSCRIPT") => (Remedy::SendSource, BackendError::unavailable),
            Some("NOPERM") => (Remedy::SendAlone, BackendError::refused),
            _ if says(&["CROSSSLOT"]) => (Remedy::SplitBySlot, BackendError::unavailable),
            _ if says(&["OOM", "MISCONF", "NOAUTH", "WRONGPASS"]) => {
                (Remedy::None, BackendError::refused)
            }
            _ if says(&[
                "READONLY",
                "MASTERDOWN",
                "CLUSTERDOWN",
                "LOADING",
                "BUSY",
                "NOREPLICAS",
            ]) =>
            {
                (Remedy::FindPrimary, BackendError::unavailable)
            }
            _ => (Remedy::None, BackendError::new),
        };
        Self::new(remedy, kind(message))
    }

    /// A failure to open a connection, so nothing was sent.
    pub(crate) fn from_connecting(server: &str, error: &RedisError) -> Self {
        let message =
            format!("cannot connect to Redis at {server}: {}", redact(&error.to_string()));
        let io_kind = error
            .source()
            .and_then(|source| source.downcast_ref::<io::Error>())
            .map(io::Error::kind);
        let bad_certificate =
            io_kind == Some(io::ErrorKind::InvalidData) || message.contains("certificate");
        let bad_setting = matches!(
            error.kind(),
            ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig
        ) || matches!(error.code(), Some("WRONGPASS" | "NOAUTH" | "NOPERM"))
            || message.contains("DB index");
        if bad_setting {
            Self::new(Remedy::None, BackendError::refused(message))
        } else if bad_certificate {
            let cure =
                if message.contains("invalid peer certificate") { UNTRUSTED } else { NO_TLS };
            Self::unasked(BackendError::refused(format!("{message}. {cure}")))
        } else if error.is_connection_dropped() && !error.is_connection_refusal() {
            Self::unasked(BackendError::unavailable(format!("{message}. {HUNG_UP}")))
        } else {
            Self::unasked(BackendError::unavailable(message))
        }
    }

    /// No Redis server was reached, so nothing is known of which one the address leads to.
    pub(crate) fn unasked(error: BackendError) -> Self {
        Self::new(Remedy::FindPrimary, error)
    }

    pub(crate) fn unreadable(server: &str) -> Self {
        BackendError::new(format!("Redis at {server} gave a reply of an unexpected form")).into()
    }

    /// A request went out, and no answer that counts came back.
    pub(crate) fn unconfirmed(server: &str, why: impl std::fmt::Display) -> Self {
        Self::new(
            Remedy::FindPrimary,
            BackendError::new(format!("Redis at {server}: {}", redact(&why.to_string()))),
        )
    }
}

impl From<BackendError> for Failure {
    fn from(error: BackendError) -> Self {
        Self::new(Remedy::None, error)
    }
}

impl From<Failure> for BackendError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

pub(crate) fn needs_feature(what: &str, feature: &str) -> BackendError {
    BackendError::refused(format!("{what} needs the `{feature}` feature of lock-redis"))
}

pub(crate) fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

/// An empty host in a cluster node's reply means that node's own.
pub(crate) fn host_named_by<'a>(server: &'a str, host: &'a str) -> &'a str {
    if host.is_empty() { split_address(server).unwrap_or_default().0 } else { host }
}

/// Cuts off the two kinds of message in which Redis repeats a command's arguments.
fn redact(text: &str) -> String {
    if let Some((before, _)) = text.split_once(", with args") {
        return before.to_owned();
    }
    match text.split_once("access the '") {
        Some((before, _)) => format!("{before}access one of the lock's keys or channels"),
        None => text.to_owned(),
    }
}
