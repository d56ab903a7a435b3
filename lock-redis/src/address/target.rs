//! What an address says, and the servers that it stands for.

use lock_core::BackendError;
use lock_core::backend::CredentialSource;
use redis::{ConnectionAddr, ConnectionInfo};

use super::endpoint::Endpoint;
use super::tls::{Tls, TlsOptions};
use crate::safety::Safety;

pub(crate) struct Target {
    /// The servers that the user named, which for a group are its sentinels. Never empty.
    pub(super) addresses: Vec<ConnectionInfo>,
    pub(super) kind: Kind,
    pub(crate) prefix: Option<String>,
    pub(crate) safety: Safety,
    pub(crate) tls: TlsOptions,
    /// For the data nodes.
    pub(crate) credentials: Option<CredentialSource>,
}

pub(super) enum Kind {
    Seeds,
    Sentinel { name: String, username: Option<String>, password: Option<String> },
}

#[cfg_attr(not(feature = "sentinel"), expect(dead_code))]
pub(crate) enum Servers {
    /// One server, or some nodes of a cluster.
    Seeds(Vec<Endpoint>),
    Sentinel(Box<SentinelGroup>),
}

#[cfg_attr(not(feature = "sentinel"), expect(dead_code))]
pub(crate) struct SentinelGroup {
    pub(crate) sentinels: Vec<Endpoint>,
    pub(crate) name: String,
    /// Carries the credentials, database and TLS settings for whichever server is primary.
    pub(crate) template: Endpoint,
}

impl Target {
    pub(crate) fn into_servers(self) -> Result<Servers, BackendError> {
        let Self { addresses, kind, tls, credentials, .. } = self;
        let tls = settle(tls, &addresses)?;
        let data_node = |address| Endpoint::new(address, tls.clone(), credentials.clone());
        let Kind::Sentinel { name, username, password } = kind else {
            return Ok(Servers::Seeds(addresses.into_iter().map(data_node).collect()));
        };
        let mut login = redis::RedisConnectionInfo::default();
        login = username.into_iter().fold(login, |login, username| login.set_username(username));
        login = password.into_iter().fold(login, |login, password| login.set_password(password));
        let template = data_node(addresses[0].clone());
        let sentinel = |address: ConnectionInfo| {
            Endpoint::new(address.set_redis_settings(login.clone()), tls.clone(), None)
        };
        let sentinels = addresses.into_iter().map(sentinel).collect();
        Ok(Servers::Sentinel(Box::new(SentinelGroup { sentinels, name, template })))
    }
}

fn settle(options: TlsOptions, addresses: &[ConnectionInfo]) -> Result<Option<Tls>, BackendError> {
    let is_silent = options == TlsOptions::default();
    let host = |address: &ConnectionInfo| match address.addr() {
        ConnectionAddr::TcpTls { host, .. } => Some(host.clone()),
        _ => None,
    };
    match addresses[0].addr() {
        // Only the redis crate can read the certificates that a program gave its own client.
        ConnectionAddr::TcpTls { tls_params: Some(_), .. } if is_silent => Ok(None),
        ConnectionAddr::TcpTls { insecure, .. } => {
            let options = TlsOptions { insecure: options.insecure || *insecure, ..options };
            Tls::new(options, addresses.iter().filter_map(host).collect()).map(Some)
        }
        _ if is_silent => Ok(None),
        _ => Err(BackendError::refused("TLS settings need a `rediss://` URL")),
    }
}
