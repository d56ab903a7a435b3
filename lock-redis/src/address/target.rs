//! What an address says, and the clients that it stands for.

use lock_core::BackendError;
use redis::{Client, ConnectionAddr, ConnectionInfo};

use crate::safety::Safety;

pub(crate) struct Target {
    /// The servers that the user named, which for a group are its sentinels. Never empty.
    pub(super) addresses: Vec<ConnectionInfo>,
    pub(super) kind: Kind,
    pub(crate) prefix: Option<String>,
    pub(crate) safety: Safety,
    pub(crate) tls: Pems,
}

pub(super) enum Kind {
    Single,
    Cluster,
    Sentinel { name: String, username: Option<String>, password: Option<String> },
}

/// PEM text for TLS. With none of it, the system's roots are trusted.
#[derive(Default)]
pub(crate) struct Pems {
    pub(crate) ca: Option<Vec<u8>>,
    pub(crate) certificate: Option<Vec<u8>>,
    pub(crate) key: Option<Vec<u8>>,
}

#[cfg_attr(not(feature = "sentinel"), expect(dead_code))]
pub(crate) enum Servers {
    /// One server, or some nodes of a cluster.
    Seeds(Vec<Client>),
    Sentinel(Box<SentinelGroup>),
}

#[cfg_attr(not(feature = "sentinel"), expect(dead_code))]
pub(crate) struct SentinelGroup {
    pub(crate) sentinels: Vec<Client>,
    pub(crate) name: String,
    /// Carries the credentials, database and TLS settings for whichever server is primary.
    pub(crate) template: Client,
}

impl Target {
    pub(crate) fn into_servers(self) -> Result<Servers, BackendError> {
        let open = |address: ConnectionInfo| open(address, &self.tls);
        let first = self.addresses[0].clone();
        let addresses = self.addresses.iter().cloned();
        Ok(match self.kind {
            Kind::Single | Kind::Cluster => {
                Servers::Seeds(addresses.map(open).collect::<Result<_, _>>()?)
            }
            Kind::Sentinel { name, username, password } => {
                let mut login = redis::RedisConnectionInfo::default();
                login = username
                    .into_iter()
                    .fold(login, |login, username| login.set_username(username));
                login = password
                    .into_iter()
                    .fold(login, |login, password| login.set_password(password));
                let sentinels =
                    addresses.map(|address| open(address.set_redis_settings(login.clone())));
                let sentinels = sentinels.collect::<Result<_, _>>()?;
                Servers::Sentinel(Box::new(SentinelGroup {
                    sentinels,
                    name,
                    template: open(first)?,
                }))
            }
        })
    }
}

fn open(address: ConnectionInfo, pems: &Pems) -> Result<Client, BackendError> {
    // Without this, a second batch would wait for the first one's acknowledgement.
    let tcp = address.tcp_settings().clone().set_nodelay(true);
    let address = address.set_tcp_settings(tcp);
    let encrypted = matches!(address.addr(), ConnectionAddr::TcpTls { .. });
    let has_pems = pems.ca.is_some() || pems.certificate.is_some() || pems.key.is_some();
    match (encrypted, has_pems) {
        (false, true) => Err(BackendError::refused("TLS certificates need a `rediss://` URL")),
        (false, false) => Client::open(address).map_err(BackendError::refused),
        (true, _) => open_encrypted(address, has_pems.then_some(pems)),
    }
}

#[cfg(feature = "tls")]
fn open_encrypted(address: ConnectionInfo, pems: Option<&Pems>) -> Result<Client, BackendError> {
    // The redis crate panics unless the process has a provider. One that the program chose stays.
    #[allow(deprecated, reason = "the other provider needs a C++ toolchain to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let Some(pems) = pems else { return Client::open(address).map_err(BackendError::refused) };
    let client_tls = match (pems.certificate.clone(), pems.key.clone()) {
        (Some(client_cert), Some(client_key)) => {
            Some(redis::ClientTlsConfig { client_cert, client_key })
        }
        (None, None) => None,
        _ => {
            return Err(BackendError::refused(
                "a client certificate needs both `tls_cert` and `tls_key`",
            ));
        }
    };
    Client::build_with_tls(
        address,
        redis::TlsCertificates { client_tls, root_cert: pems.ca.clone() },
    )
    .map_err(BackendError::refused)
}

#[cfg(not(feature = "tls"))]
fn open_encrypted(_: ConnectionInfo, _: Option<&Pems>) -> Result<Client, BackendError> {
    Err(needs_feature("TLS", "tls"))
}

/// A client like `template`, for another server of the same deployment.
pub(crate) fn sibling(template: &Client, host: &str, port: u16) -> Result<Client, BackendError> {
    let (template, host) = (template.get_connection_info(), host.to_owned());
    let address = match template.addr().clone() {
        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure, tls_params }
        }
        _ => ConnectionAddr::Tcp(host, port),
    };
    Client::open(template.clone().set_addr(address)).map_err(BackendError::refused)
}

pub(crate) fn needs_feature(what: &str, feature: &str) -> BackendError {
    BackendError::refused(format!("{what} needs the `{feature}` feature of lock-redis"))
}
