//! Opens connections, with or without TLS.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::{CredentialSource, needing_io};
use lock_sql::server::NoConnection;
use mysql_async::{Conn, DriverError, Error, Opts, OptsBuilder, SslOpts};
use rustls::crypto::{CryptoProvider, ring};

use super::encryption::Encryption;
use super::url::Target;
use crate::error;

/// Ends a connection that the driver goes on reading after it was given up.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// The most that any server allows. Its own limit gives a clear error.
const LARGEST_PACKET: usize = 1 << 30;

pub(crate) struct Connector {
    opts: Opts,
    encryption: Encryption,
    credentials: Option<CredentialSource>,
    /// Asking again would cost a second connection each time, and a line in the server's log.
    lacks_tls: AtomicBool,
    pub(crate) timeout: Duration,
}

impl Connector {
    pub(crate) fn new(
        target: &Target,
        credentials: Option<CredentialSource>,
    ) -> Result<Self, BackendError> {
        if target.opts.db_name().is_none() {
            return Err(BackendError::refused("the MySQL URL names no database for the locks"));
        }
        // Without the two limits, the driver spends a round trip on asking for them.
        let opts = OptsBuilder::from_opts(target.opts.clone())
            .prefer_socket(false)
            .client_found_rows(false)
            .tcp_keepalive(Some(KEEPALIVE))
            .max_allowed_packet(Some(LARGEST_PACKET))
            .wait_timeout(Some(usize::from(u16::MAX)));
        let has_socket = target.opts.socket().is_some();
        Ok(Self {
            opts: opts.into(),
            encryption: if has_socket { Encryption::Off } else { target.encryption.clone() },
            credentials,
            lacks_tls: AtomicBool::new(false),
            timeout: target.connect_timeout,
        })
    }

    /// The host and port, or the socket.
    pub(crate) fn address(&self) -> String {
        let tcp = || format!("{}:{}", self.opts.ip_or_hostname(), self.opts.tcp_port());
        self.opts.socket().map_or_else(tcp, str::to_owned)
    }

    pub(crate) async fn connect(&self) -> Result<Conn, NoConnection> {
        let unasked = |error| NoConnection { error, turned_away: false };
        let mut opts = OptsBuilder::from_opts(self.opts.clone());
        if let Some(source) = &self.credentials {
            let credentials = source.get().await.map_err(unasked)?;
            let user = credentials.username.or(self.opts.user().map(str::to_owned));
            opts = opts.user(user).pass(Some(credentials.password));
        }
        let connection = needing_io(self.negotiate(opts)).await.map_err(unasked)?;
        connection
            .map_err(|cause| error::of_connecting(&format!("MySQL at {}", self.address()), &cause))
    }

    async fn negotiate(&self, opts: OptsBuilder) -> Result<Conn, Error> {
        match &self.encryption {
            Encryption::Off => Conn::new(opts.ssl_opts(None)).await,
            Encryption::Required(tls) => encrypted(opts, tls).await,
            Encryption::Preferred(tls) => {
                if !self.lacks_tls.load(Ordering::Relaxed) {
                    match encrypted(opts.clone(), tls).await {
                        Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) => {}
                        outcome => return outcome,
                    }
                }
                let outcome = Conn::new(opts.ssl_opts(None)).await;
                self.lacks_tls.store(outcome.is_ok(), Ordering::Relaxed);
                outcome
            }
        }
    }
}

async fn encrypted(opts: OptsBuilder, tls: &SslOpts) -> Result<Conn, Error> {
    // The driver takes only the process's provider, and panics if a build has two and names none.
    if CryptoProvider::get_default().is_none() {
        #[allow(deprecated, reason = "ring needs no C toolchain beyond cc")]
        drop(ring::default_provider().install_default());
    }
    Conn::new(opts.ssl_opts(tls.clone())).await
}
