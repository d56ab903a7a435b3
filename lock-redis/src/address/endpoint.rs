//! One server's address, with all that it takes to open a connection to it.

use std::sync::Arc;

use lock_core::BackendError;
use lock_core::backend::{CredentialSource, needing_io};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisError};

use super::tls::{Driver, Tls};
use crate::failure::Failure;

#[derive(Clone)]
pub(crate) struct Endpoint {
    address: Arc<ConnectionInfo>,
    /// `None` also for a program's own client, which brings its TLS settings in `address`.
    tls: Option<Tls>,
    credentials: Option<CredentialSource>,
}

impl Endpoint {
    pub(super) fn new(
        address: ConnectionInfo,
        tls: Option<Tls>,
        credentials: Option<CredentialSource>,
    ) -> Self {
        // Without this, a second batch would wait for the first one's acknowledgement.
        let tcp = address.tcp_settings().clone().set_nodelay(true);
        Self { address: Arc::new(address.set_tcp_settings(tcp)), tls, credentials }
    }

    /// Another server of the same deployment.
    pub(crate) fn sibling(&self, host: &str, port: u16) -> Self {
        let host = host.to_owned();
        let place = match self.address.addr().clone() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                ConnectionAddr::TcpTls { host, port, insecure, tls_params }
            }
            _ => ConnectionAddr::Tcp(host, port),
        };
        Self {
            address: Arc::new(ConnectionInfo::clone(&self.address).set_addr(place)),
            ..self.clone()
        }
    }

    /// `host:port` or a path, never credentials.
    pub(crate) fn name(&self) -> String {
        self.address.addr().to_string()
    }

    pub(crate) fn database(&self) -> i64 {
        self.address.redis_settings().db()
    }

    pub(crate) async fn connect(&self) -> Result<(MultiplexedConnection, Driver), Failure> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let address = self.with_login().await?;
        self.opening(async {
            match &self.tls {
                Some(tls) => tls.connect(&address, config).await,
                None => Client::open(address)?
                    .get_multiplexed_async_connection_with_config(&config)
                    .await
                    .map(|connection| (connection, None)),
            }
        })
        .await
    }

    pub(crate) async fn listen(&self) -> Result<PubSub, Failure> {
        let address = self.with_login().await?;
        self.opening(async {
            match &self.tls {
                Some(tls) => tls.listen(&address).await,
                None => Client::open(address)?.get_async_pubsub().await,
            }
        })
        .await
    }

    async fn with_login(&self) -> Result<ConnectionInfo, Failure> {
        let address = ConnectionInfo::clone(&self.address);
        let Some(source) = &self.credentials else { return Ok(address) };
        let credentials = source.get().await.map_err(Failure::unasked)?;
        let login = address.redis_settings().clone().set_password(credentials.password);
        let login =
            credentials.username.into_iter().fold(login, |login, user| login.set_username(user));
        Ok(address.set_redis_settings(login))
    }

    async fn opening<T>(
        &self,
        open: impl Future<Output = Result<T, RedisError>>,
    ) -> Result<T, Failure> {
        let opened: Result<_, BackendError> = needing_io(open).await;
        opened
            .map_err(Failure::unasked)?
            .map_err(|error| Failure::from_connecting(&self.name(), &error))
    }
}
