//! Where Redis is: a URL, a client or a pool's configuration.

mod endpoint;
mod target;
mod tls;
mod url;

use std::fmt;

use lock_core::BackendError;
use redis::{Client, ConnectionInfo};

pub(crate) use self::endpoint::Endpoint;
use self::target::Kind;
#[cfg(feature = "sentinel")]
pub(crate) use self::target::SentinelGroup;
pub(crate) use self::target::{Servers, Target};
pub(crate) use self::tls::Driver;
use self::tls::TlsOptions;
use crate::safety::Safety;

/// What [`RedisBackend::builder`](crate::RedisBackend::builder) takes: a URL, a [`redis::Client`]
/// or a `deadpool_redis::Config`. A mistake in it is reported on connecting.
pub struct RedisTarget(Result<Target, BackendError>);

impl RedisTarget {
    pub(crate) fn into_inner(self) -> Result<Target, BackendError> {
        self.0
    }

    fn single(address: ConnectionInfo) -> Self {
        Self(Ok(Target {
            addresses: vec![address],
            kind: Kind::Seeds,
            prefix: None,
            safety: Safety::default(),
            tls: TlsOptions::default(),
            credentials: None,
        }))
    }
}

impl From<&str> for RedisTarget {
    fn from(url: &str) -> Self {
        Self(url::parse(url))
    }
}

impl From<String> for RedisTarget {
    fn from(url: String) -> Self {
        url.as_str().into()
    }
}

impl From<&String> for RedisTarget {
    fn from(url: &String) -> Self {
        url.as_str().into()
    }
}

impl From<Client> for RedisTarget {
    fn from(client: Client) -> Self {
        Self::single(client.get_connection_info().clone())
    }
}

/// The pool's size and timeouts do not apply: a backend keeps one connection for each runtime.
#[cfg(feature = "deadpool-redis")]
impl From<deadpool_redis::Config> for RedisTarget {
    fn from(config: deadpool_redis::Config) -> Self {
        match (config.url, config.connection) {
            (Some(url), None) => url.into(),
            (None, connection) => Self::single(connection.unwrap_or_default().into()),
            (Some(_), Some(_)) => Self(Err(BackendError::refused(
                deadpool_redis::ConfigError::UrlAndConnectionSpecified,
            ))),
        }
    }
}

/// Shows the addresses, and no credentials.
impl fmt::Debug for RedisTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses = self
            .0
            .iter()
            .flat_map(|target| &target.addresses)
            .map(|address| address.addr().to_string());
        f.debug_tuple("RedisTarget").field(&addresses.collect::<Vec<_>>()).finish()
    }
}
