//! Opens connections, with or without TLS.

use std::future::poll_fn;
use std::time::Duration;

use futures_util::future::BoxFuture;
use lock_core::BackendError;
use lock_core::backend::{CredentialSource, needing_io};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_postgres::config::{Host, SslMode, SslNegotiation, TargetSessionAttrs};
use tokio_postgres::{AsyncMessage, Client, Config, Connection, Error, NoTls, Socket};

use super::defaults;
use super::encryption::{self, Circumstances, Encryption, Handshake};
use super::environment::Environment;
use super::url::{AS_VARIABLES, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Drives a connection until it closes.
type Driver = BoxFuture<'static, ()>;

pub(crate) struct Connector {
    config: Config,
    security: Security,
    credentials: Option<CredentialSource>,
}

/// Why there is no connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoConnection {
    #[error(transparent)]
    Driver(#[from] Error),
    /// The server was never asked.
    #[error(transparent)]
    Unasked(#[from] BackendError),
}

#[derive(Clone)]
pub(crate) enum Security {
    Plain,
    #[cfg(feature = "tls")]
    Tls(tokio_postgres_rustls::MakeRustlsConnect),
}

impl Security {
    /// Carries out what is decided for `target`, and tells the driver through `config`.
    fn settle(
        target: &Target,
        environment: &Environment,
        own: Option<Self>,
        config: &mut Config,
    ) -> Result<Self, BackendError> {
        let sockets = config.get_hosts().iter().filter(|host| !matches!(host, Host::Tcp(_)));
        // The driver goes to a `hostaddr` over TCP, whatever the host is.
        let sockets = if config.get_hostaddrs().is_empty() { sockets.count() } else { 0 };
        let circumstances = Circumstances {
            any_socket: sockets > 0,
            only_sockets: sockets == config.get_hosts().len(),
            own_tls: own.is_some(),
            tls_is_built: cfg!(feature = "tls"),
        };
        let plan = encryption::decide(&target.encryption, environment, circumstances)
            .map_err(|why| refusal(target, why))?;
        let (mode, security) = match &plan.encryption {
            Encryption::Off => (SslMode::Disable, Self::Plain),
            Encryption::Preferred(handshake) => (SslMode::Prefer, Self::with(handshake)?),
            Encryption::Required(handshake) => (SslMode::Require, Self::with(handshake)?),
            Encryption::Own => (SslMode::Require, own.expect("it was decided from this")),
        };
        let negotiation =
            if plan.direct { SslNegotiation::Direct } else { SslNegotiation::Postgres };
        config.ssl_mode(mode).ssl_negotiation(negotiation).channel_binding(plan.channel_binding);
        Ok(security)
    }

    #[cfg(feature = "tls")]
    fn with(handshake: &Handshake) -> Result<Self, BackendError> {
        super::tls::config(handshake).map(Self::tls).map_err(BackendError::refused)
    }

    #[cfg(not(feature = "tls"))]
    fn with(_: &Handshake) -> Result<Self, BackendError> {
        unreachable!("a build without TLS is refused when the encryption is decided")
    }

    #[cfg(feature = "tls")]
    pub(crate) fn tls(config: lock_tls::rustls::ClientConfig) -> Self {
        Self::Tls(tokio_postgres_rustls::MakeRustlsConnect::new(config))
    }
}

impl Connector {
    pub(crate) fn new(target: &Target, security: Option<Security>) -> Result<Self, BackendError> {
        let (mut config, environment) =
            (target.config.clone(), Environment::read(&target.variables));
        defaults::fill_in(&mut config, &environment).map_err(|why| refusal(target, why))?;
        if config.get_hosts().is_empty() {
            // The driver starts no handshake without a host's name.
            for address in config.clone().get_hostaddrs() {
                config.host(address.to_string());
            }
        }
        let hosts = config.get_hosts().len();
        if hosts == 0 {
            return Err(BackendError::refused(
                "the PostgreSQL URL names no host: add one or set PGHOST, which for a Unix socket is its folder",
            ));
        }
        if hosts > 1 {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        let security = Security::settle(target, &environment, security, &mut config)?;
        if config.get_application_name().is_none() {
            config.application_name("lock-postgres");
        }
        if config.get_connect_timeout().is_none() {
            // Shared out, so that a dead host leaves time for the next.
            config.connect_timeout(CONNECT_TIMEOUT.div_f64(hosts as f64));
        }
        Ok(Self { config, security, credentials: None })
    }

    pub(crate) fn with_credentials(self, credentials: Option<CredentialSource>) -> Self {
        Self { credentials, ..self }
    }

    /// The hosts and ports, for messages.
    pub(crate) fn servers(&self) -> String {
        let servers = super::defaults::servers(&self.config).map(|(host, port)| match host {
            Host::Tcp(name) => format!("{name}:{port}"),
            #[cfg(unix)]
            Host::Unix(folder) => format!("{}:{port}", folder.display()),
        });
        servers.collect::<Vec<_>>().join(",")
    }

    /// For a whole attempt, login included. The driver's own timeout covers only one socket.
    pub(crate) fn timeout(&self) -> Duration {
        let each = self.config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
        each.saturating_mul(self.config.get_hosts().len() as u32)
    }

    /// A new connection, which hands the payload of each notification to `hear`.
    pub(crate) async fn connect(
        &self,
        hear: impl FnMut(&str) + Send + 'static,
    ) -> Result<(Client, Driver), NoConnection> {
        let mut config = self.config.clone();
        if let Some(source) = &self.credentials {
            let credentials = source.get().await?;
            credentials.username.map(|user| config.user(user));
            config.password(credentials.password);
        }
        Ok(match &self.security {
            Security::Plain => driven(needing_io(config.connect(NoTls)).await??, hear),
            #[cfg(feature = "tls")]
            Security::Tls(tls) => driven(needing_io(config.connect(tls.clone())).await??, hear),
        })
    }
}

/// A setting that came as an option is named as one.
fn refusal(target: &Target, why: String) -> BackendError {
    let is_stated = |name: &str| target.variables.iter().any(|(variable, _)| *variable == name);
    let named = AS_VARIABLES.iter().find(|(_, variable)| why.split(' ').next() == Some(variable));
    let why = match named.filter(|(_, variable)| is_stated(variable)) {
        Some((option, variable)) => why.replacen(variable, &format!("the option `{option}`"), 1),
        None => why,
    };
    BackendError::refused(format!("cannot connect to PostgreSQL: {why}"))
}

fn driven<Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    (client, mut connection): (Client, Connection<Socket, Stream>),
    mut hear: impl FnMut(&str) + Send + 'static,
) -> (Client, Driver) {
    let driver = async move {
        while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notification(notification) = message {
                hear(notification.payload());
            }
        }
    };
    (client, Box::pin(driver))
}
