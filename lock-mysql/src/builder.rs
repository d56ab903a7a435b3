//! The options of a backend.

use std::fmt;
use std::time::Duration;

use lock_core::backend::CredentialSource;
use lock_core::{BackendError, Credentials};
use mysql_async::{Opts, SslOpts};

use crate::backend::MySqlBackend;
use crate::connection::connector::Connector;
use crate::connection::encryption::Encryption;
use crate::connection::url::{self, Target};
use crate::server::driver::MySql;
use crate::server::pool::Database;
use crate::table::LeaseTable;

/// Options for a [`MySqlBackend`]. A mistake in any of them is reported on connecting.
///
/// It comes from [`MySqlBackend::builder`], or through `From` from [`mysql_async::Opts`].
#[derive(Clone)]
#[must_use]
pub struct MySqlBackendBuilder {
    target: Result<Target, BackendError>,
    credentials: Option<CredentialSource>,
}

impl MySqlBackend {
    /// Connects with the default options, and creates the table if it is missing.
    ///
    /// # Errors
    /// As for [`MySqlBackendBuilder::connect`].
    ///
    /// # Cancel safety
    /// Safe.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, BackendError> {
        Self::builder(url).connect().await
    }

    /// Options for a backend, from a `mysql://` or `mariadb://` URL.
    pub fn builder(url: impl AsRef<str>) -> MySqlBackendBuilder {
        MySqlBackendBuilder { target: url::parse(url.as_ref()), credentials: None }
    }
}

impl MySqlBackendBuilder {
    /// Keeps the locks in `table`, in place of `lock_leases` or the one that the URL names.
    pub fn table(self, table: LeaseTable) -> Self {
        self.with(|target| target.table = table)
    }

    /// Whether a missing table is created, as it is by default, or is an error.
    pub fn create_table(self, create: bool) -> Self {
        self.with(|target| target.settings.create_table = create)
    }

    /// The most pooled connections for each runtime that calls the backend. The default is 4.
    pub fn pool_size(self, connections: usize) -> Self {
        self.with(|target| target.settings.pool_size = connections)
    }

    /// How long a server grants nothing after its first use, a restart, the loss of its table or a
    /// step of its clock. 2 s unless set; zero suits test servers.
    pub fn restart_grace(self, grace: Duration) -> Self {
        self.with(|target| target.settings.restart_grace = grace)
    }

    /// How long a promoted replica, or a restarted server with a binary log, grants nothing. Unless
    /// set, it is five restart graces. Make it 6 s more than clients may cache the server's name.
    pub fn failover_grace(self, grace: Duration) -> Self {
        self.with(|target| target.settings.failover_grace = Some(grace))
    }

    /// Accepts a server that does not flush each commit. A crash of its machine may then cost
    /// holders their locks, and end a `min_hold` early.
    pub fn allow_unflushed(self, allow: bool) -> Self {
        self.with(|target| target.waivers.allow_unflushed = allow)
    }

    /// Vouches that all clients' locks go to one server at a time, though others take writes too.
    pub fn single_writer(self, vouch: bool) -> Self {
        self.with(|target| target.waivers.single_writer = vouch)
    }

    /// Requires TLS with these settings, whatever the URL says. A Unix socket still uses none.
    pub fn tls(self, settings: SslOpts) -> Self {
        self.with(|target| target.encryption = Encryption::Required(settings))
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

    /// Connects, checks the server, creates the table if it is missing, and waits out any grace.
    ///
    /// # Errors
    /// An option is invalid; the server cannot be reached, refuses the login or is not safe for
    /// locks; or the table cannot be created or is in another format.
    ///
    /// # Cancel safety
    /// Safe.
    pub async fn connect(self) -> Result<MySqlBackend, BackendError> {
        let backend = self.connect_lazy()?;
        backend.get_ready().await?;
        Ok(backend)
    }

    /// Makes a backend that connects on first use. It needs no runtime.
    ///
    /// # Errors
    /// An option is invalid.
    pub fn connect_lazy(self) -> Result<MySqlBackend, BackendError> {
        let target = self.target?;
        let connector = Connector::new(&target, self.credentials)?;
        let driver = MySql::new(connector, target.table, target.waivers);
        Database::new(driver, target.settings).map(MySqlBackend::new)
    }

    fn with(mut self, change: impl FnOnce(&mut Target)) -> Self {
        if let Ok(target) = &mut self.target {
            change(target);
        }
        self
    }
}

/// Takes the connection settings. The pool's are left, since the backend has pools of its own.
impl From<Opts> for MySqlBackendBuilder {
    fn from(opts: Opts) -> Self {
        Self { target: Ok(url::from_driver(opts)), credentials: None }
    }
}

impl fmt::Debug for MySqlBackendBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySqlBackendBuilder").finish_non_exhaustive()
    }
}
