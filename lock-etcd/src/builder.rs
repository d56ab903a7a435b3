//! The options of a backend.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lock_core::backend::{CredentialSource, Notices};
use lock_core::{BackendError, Credentials};

use crate::backend::EtcdBackend;
use crate::calls::client::Common;
use crate::cluster::settings::Settings;
use crate::format::layout::Layout;
use crate::store::marker::Marker;
use crate::url::{self, Pem, Target};

const LONGEST_GRACE: Duration = Duration::from_hours(24);

/// Options for an [`EtcdBackend`]. A mistake in any of them is reported on connecting.
#[derive(Clone)]
#[must_use]
pub struct EtcdBackendBuilder {
    target: Result<Target, BackendError>,
    credentials: Option<CredentialSource>,
}

impl EtcdBackend {
    /// Connects with the default options.
    ///
    /// # Errors
    /// As for [`EtcdBackendBuilder::connect`].
    ///
    /// # Cancel safety
    /// Safe.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, BackendError> {
        Self::builder(url).connect().await
    }

    /// Options for a backend, from `etcd://host:port,host:port`, or `etcds://` for TLS. A list of
    /// `http://` or `https://` endpoints, as etcdctl takes it, works too.
    pub fn builder(url: impl AsRef<str>) -> EtcdBackendBuilder {
        EtcdBackendBuilder { target: url::parse(url.as_ref()), credentials: None }
    }
}

impl EtcdBackendBuilder {
    /// Starts every name in etcd with `prefix`, in place of `lock:`. With an empty one, a key is
    /// the same lock as for `etcdctl lock` and Go's `concurrency.Mutex`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.with(|target| target.prefix = prefix.into())
    }

    /// How long the cluster grants nothing after its first use or a loss of its data, in whole
    /// seconds. 2 s unless set; zero suits test servers.
    pub fn restart_grace(self, grace: Duration) -> Self {
        self.with(|target| target.restart_grace = grace)
    }

    /// Uses TLS, and trusts the authorities in this PEM text in place of the system's.
    pub fn tls_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        self.with(|target| target.authority = Some(Pem::Text(pem.into())))
    }

    /// Uses TLS, and presents this certificate. Both are PEM text, and the key is not encrypted.
    pub fn tls_identity(self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.with(|target| target.identity = Some([certificate.into(), key.into()].map(Pem::Text)))
    }

    /// Asks `callback` for the login whenever etcd wants a new token. It may be called on any
    /// runtime. While it fails, its last answer is used.
    pub fn credentials<Answer, E>(
        self,
        callback: impl Fn() -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        Self { credentials: Some(CredentialSource::new(callback)), ..self }
    }

    /// Connects, checks that the members are of one cluster, and waits out any grace.
    ///
    /// # Errors
    /// An option is invalid, no member can reach a majority, or the login is refused.
    ///
    /// # Cancel safety
    /// Safe.
    pub async fn connect(self) -> Result<EtcdBackend, BackendError> {
        let backend = self.connect_lazy()?;
        backend.get_ready().await?;
        Ok(backend)
    }

    /// Makes a backend that connects on first use. It needs no runtime.
    ///
    /// # Errors
    /// An option is invalid.
    pub fn connect_lazy(self) -> Result<EtcdBackend, BackendError> {
        let target = self.target?;
        if target.restart_grace > LONGEST_GRACE {
            return Err(BackendError::refused("`restart_grace` may be at most a day"));
        }
        let (layout, notices) = (Layout::new(target.prefix.clone()), Notices::new());
        Ok(EtcdBackend::new(Common {
            settings: Arc::new(Settings::new(&target, self.credentials, Marker::range(&layout))?),
            marker: Arc::new(Marker::new(layout.clone(), target.restart_grace, notices.clone())),
            claims: Arc::default(),
            lives: Arc::default(),
            layout,
            notices,
        }))
    }

    fn with(mut self, change: impl FnOnce(&mut Target)) -> Self {
        if let Ok(target) = &mut self.target {
            change(target);
        }
        self
    }
}

impl fmt::Debug for EtcdBackendBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdBackendBuilder").finish_non_exhaustive()
    }
}
