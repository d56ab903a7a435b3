//! Encrypted connections. The redis crate's own take neither a verifier nor a provider.

use lock_core::BackendError;
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, ConnectionInfo, RedisResult};
use tokio_util::task::AbortOnDropHandle;

/// Carries a connection until dropped. `None` where the redis crate has its own.
pub(crate) type Driver = Option<AbortOnDropHandle<()>>;

/// What the user said about TLS. With none of it, the system's roots are trusted.
#[derive(Default, PartialEq)]
pub(crate) struct TlsOptions {
    pub(crate) ca: Option<Vec<u8>>,
    pub(crate) certificate: Option<Vec<u8>>,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) insecure: bool,
}

#[cfg(feature = "tls")]
pub(super) use built::Tls;
#[cfg(not(feature = "tls"))]
pub(super) use missing::Tls;

#[cfg(feature = "tls")]
mod built {
    use std::io;
    use std::sync::Arc;

    use futures_util::future::select_ok;
    use lock_tls::rustls::client::Resumption;
    use lock_tls::rustls::pki_types::ServerName;
    use lock_tls::{Pem, Settings, Trust};
    use redis::ConnectionAddr;
    use tokio::net::{TcpStream, lookup_host};
    use tokio_rustls::TlsConnector;
    use tokio_rustls::client::TlsStream;

    use super::*;

    #[derive(Clone)]
    pub(crate) struct Tls(TlsConnector);

    impl Tls {
        /// A server that a cluster or a sentinel announces may show a certificate for any of `hosts`,
        /// which the user named: many announce addresses that no certificate has.
        pub(crate) fn new(options: TlsOptions, hosts: Vec<String>) -> Result<Self, BackendError> {
            let trust = match options.ca {
                _ if options.insecure => Trust::Anyone,
                Some(text) => Trust::Named(Pem { source: "tls_ca", text }),
                None => Trust::System,
            };
            let identity = match (options.certificate, options.key) {
                (Some(certificate), Some(key)) => Some([
                    Pem { source: "tls_cert", text: certificate },
                    Pem { source: "tls_key", text: key },
                ]),
                (None, None) => None,
                _ => {
                    return Err(BackendError::refused(
                        "a client certificate needs both `tls_cert` and `tls_key`",
                    ));
                }
            };
            let settings = Settings { identity, other_names: hosts, ..Settings::trusting(trust) };
            let mut config = settings.into_config().map_err(BackendError::refused)?;
            // With `tls-session-caching no`, Redis fails a handshake that tries to resume.
            config.resumption = Resumption::disabled();
            Ok(Self(Arc::new(config).into()))
        }

        pub(crate) async fn connect(
            &self,
            address: &ConnectionInfo,
            config: AsyncConnectionConfig,
        ) -> RedisResult<(MultiplexedConnection, Driver)> {
            let (login, stream) = (address.redis_settings(), self.dial(address).await?);
            let (connection, driver) =
                MultiplexedConnection::new_with_config(login, stream, config).await?;
            Ok((connection, Some(AbortOnDropHandle::new(tokio::spawn(driver)))))
        }

        pub(crate) async fn listen(&self, address: &ConnectionInfo) -> RedisResult<PubSub> {
            PubSub::new(address.redis_settings(), self.dial(address).await?).await
        }

        async fn dial(&self, address: &ConnectionInfo) -> io::Result<TlsStream<TcpStream>> {
            let ConnectionAddr::TcpTls { host, port, .. } = address.addr() else {
                return Err(io::Error::other("TLS needs a host and a port"));
            };
            let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
            let places = lookup_host((host.as_str(), *port)).await?;
            let attempts: Vec<_> =
                places.map(|place| Box::pin(TcpStream::connect(place))).collect();
            if attempts.is_empty() {
                return Err(io::Error::other("the host has no address"));
            }
            let socket = select_ok(attempts).await?.0;
            socket.set_nodelay(true)?;
            self.0.connect(name, socket).await
        }
    }
}

#[cfg(not(feature = "tls"))]
mod missing {
    use super::*;
    use crate::failure::needs_feature;

    #[derive(Clone)]
    pub(crate) enum Tls {}

    impl Tls {
        pub(crate) fn new(_: TlsOptions, _: Vec<String>) -> Result<Self, BackendError> {
            Err(needs_feature("TLS", "tls"))
        }

        pub(crate) async fn connect(
            &self,
            _: &ConnectionInfo,
            _: AsyncConnectionConfig,
        ) -> RedisResult<(MultiplexedConnection, Driver)> {
            match *self {}
        }

        pub(crate) async fn listen(&self, _: &ConnectionInfo) -> RedisResult<PubSub> {
            match *self {}
        }
    }
}
