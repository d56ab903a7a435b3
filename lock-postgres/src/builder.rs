//! The options of a backend.

use std::fmt;
use std::time::Duration;

use lock_core::backend::CredentialSource;
use lock_core::{BackendError, Credentials};

use crate::backend::PostgresBackend;
use crate::connection::connector::{Connector, Security};
use crate::connection::url::{self, Target};
use crate::server::driver::Postgres;
use crate::server::pool::Database;
use crate::table::LeaseTable;

/// Options for a [`PostgresBackend`]. A mistake in any of them is reported on connecting.
///
/// It comes from [`PostgresBackend::builder`], or through `From` from a [`tokio_postgres::Config`]
/// or a [`deadpool_postgres::Config`].
#[derive(Clone)]
#[must_use]
pub struct PostgresBackendBuilder {
    target: Result<Target, BackendError>,
    security: Option<Security>,
    credentials: Option<CredentialSource>,
}

impl PostgresBackend {
    /// Connects with the default options, and creates the table if it is missing.
    ///
    /// # Errors
    /// As for [`PostgresBackendBuilder::connect`].
    ///
    /// # Cancel safety
    /// Safe: the table is created in one transaction.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, BackendError> {
        Self::builder(url).connect().await
    }

    /// Options for a backend, from a `postgres://` URL or a `host=… user=…` string.
    pub fn builder(url: impl AsRef<str>) -> PostgresBackendBuilder {
        PostgresBackendBuilder::new(url::parse(url.as_ref()))
    }
}

impl PostgresBackendBuilder {
    fn new(target: Result<Target, BackendError>) -> Self {
        Self { target, security: None, credentials: None }
    }

    /// Keeps the locks in `table`, in place of `public.lock_leases` or the one that the URL names.
    pub fn table(self, table: LeaseTable) -> Self {
        self.with(|target| target.table = table)
    }

    /// How long a server grants nothing after its first use, a restart, the loss of its table or a
    /// step of its clock, so that holders whose locks it lacks can find out and stop. 2 s unless
    /// set; zero suits test servers.
    pub fn restart_grace(self, grace: Duration) -> Self {
        self.with(|target| target.settings.restart_grace = grace)
    }

    /// How long a promoted standby grants nothing, so that clients can leave the old primary.
    /// Unless set, it is five restart graces. Behind a DNS name, make it 6 s more than the longest
    /// time for which clients cache that name.
    pub fn failover_grace(self, grace: Duration) -> Self {
        self.with(|target| target.settings.failover_grace = Some(grace))
    }

    /// Whether a missing table is created, as it is by default, or is an error.
    pub fn create_table(self, create: bool) -> Self {
        self.with(|target| target.settings.create_table = create)
    }

    /// The most pooled connections for each runtime that calls the backend. The default is 4.
    pub fn pool_size(self, connections: usize) -> Self {
        self.with(|target| target.settings.pool_size = connections)
    }

    /// Asks `callback` for the login of each new connection, for passwords that expire. It is called
    /// every few seconds, on any runtime, so it should cache. While it fails, its last answer is used.
    pub fn credentials<Answer, E>(
        mut self,
        callback: impl Fn() -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.credentials = Some(CredentialSource::new(callback));
        self
    }

    /// Requires TLS with these settings, whatever the URL says. For client certificates, say.
    ///
    /// They replace libpq's variables and files for authorities, revocation and TLS versions. A
    /// Unix socket still uses no TLS.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, config: lock_tls::rustls::ClientConfig) -> Self {
        self.security = Some(Security::tls(config));
        self
    }

    /// Connects, creates the table if it is missing, and waits out the grace of a new server.
    ///
    /// # Errors
    /// An option is invalid; the server cannot be reached, refuses the login or is read-only; or
    /// the table cannot be created or is in another format.
    ///
    /// # Cancel safety
    /// Safe: the table is created in one transaction.
    pub async fn connect(self) -> Result<PostgresBackend, BackendError> {
        let backend = self.connect_lazy()?;
        backend.get_ready().await?;
        Ok(backend)
    }

    /// Makes a backend that connects on first use. It needs no runtime.
    ///
    /// # Errors
    /// An option is invalid.
    pub fn connect_lazy(self) -> Result<PostgresBackend, BackendError> {
        let (target, security) = (self.target?, self.security);
        let connector = Connector::new(&target, security)?.with_credentials(self.credentials);
        Database::new(Postgres::new(connector, target.table), target.settings)
            .map(PostgresBackend::new)
    }

    fn with(mut self, change: impl FnOnce(&mut Target)) -> Self {
        if let Ok(target) = &mut self.target {
            change(target);
        }
        self
    }
}

impl From<tokio_postgres::Config> for PostgresBackendBuilder {
    fn from(config: tokio_postgres::Config) -> Self {
        Self::new(url::from_driver(config))
    }
}

/// Takes the connection settings. The pool's are left, since the backend has pools of its own.
impl From<deadpool_postgres::Config> for PostgresBackendBuilder {
    fn from(config: deadpool_postgres::Config) -> Self {
        Self::new(url::from_pool(config))
    }
}

impl fmt::Debug for PostgresBackendBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresBackendBuilder").finish_non_exhaustive()
    }
}
