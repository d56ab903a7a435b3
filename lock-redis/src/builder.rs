//! Settings for a [`RedisBackend`].

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lock_core::backend::CredentialSource;
use lock_core::{BackendError, Credentials};

use crate::address::{RedisTarget, Target};
use crate::backend::RedisBackend;
use crate::format::layout::Layout;
use crate::node::Context;
use crate::topology::Topology;

const DEFAULT_PREFIX: &str = "lock:";

/// Sets up a [`RedisBackend`]. A setting made here overrides the same one in the URL.
#[must_use]
pub struct RedisBackendBuilder {
    target: Result<Target, BackendError>,
}

impl RedisBackend {
    /// Connects with the default settings.
    ///
    /// # Errors
    /// As for [`RedisBackendBuilder::connect`].
    ///
    /// # Cancel safety
    /// Safe: all that it writes is the server's marker.
    pub async fn connect(target: impl Into<RedisTarget>) -> Result<Self, BackendError> {
        Self::builder(target).connect().await
    }

    /// Starts from a URL, a [`redis::Client`] or a `deadpool_redis::Config`.
    pub fn builder(target: impl Into<RedisTarget>) -> RedisBackendBuilder {
        RedisBackendBuilder { target: target.into().into_inner() }
    }
}

impl RedisBackendBuilder {
    /// Goes before every key. `lock:` unless set. With `""`, locks exclude plain `SET NX` clients.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.with(|target| target.prefix = Some(prefix.into()))
    }

    /// How long a server grants nothing after its first use, a restart, a flush or a step of its
    /// clock, so that holders whose locks it lacks can find out and stop. 2 s unless set; zero
    /// suits test servers.
    pub fn restart_grace(self, grace: Duration) -> Self {
        self.with(|target| target.safety.restart_grace = grace)
    }

    /// How long a promoted replica grants nothing, so that clients can leave the old primary.
    /// Unless set, it is five restart graces, or three under Sentinel and on a cluster. Behind a
    /// DNS name, make it 4 s more than the longest time for which clients cache that name.
    pub fn failover_grace(self, grace: Duration) -> Self {
        self.with(|target| target.safety.failover_grace = Some(grace))
    }

    /// How many replicas must confirm each grant and renewal, even while some are down. A server
    /// that does not show its replicas needs this. Zero switches confirmation off.
    pub fn min_replicas(self, replicas: usize) -> Self {
        self.with(|target| target.safety.min_replicas = Some(replicas))
    }

    /// Accepts a server that may evict keys, or does not show whether it may. One that evicts
    /// lets a second holder in when it is full.
    pub fn allow_eviction(self, allow: bool) -> Self {
        self.with(|target| target.safety.allow_eviction = allow)
    }

    /// Asks `callback` for the login of each new connection to a data node, for passwords that
    /// expire. It is called about once a second, on any runtime, so it should cache. While it fails,
    /// its last answer is used.
    pub fn credentials<Answer, E>(
        self,
        callback: impl Fn() -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.with(|target| target.credentials = Some(CredentialSource::new(callback)))
    }

    /// Accepts any certificate, so that anyone on the path can pose as the server.
    #[cfg(feature = "tls")]
    pub fn tls_insecure(self, insecure: bool) -> Self {
        self.with(|target| target.tls.insecure = insecure)
    }

    /// Trusts this authority or self-signed certificate, in PEM form, in place of the system's.
    #[cfg(feature = "tls")]
    pub fn tls_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        self.with(|target| target.tls.ca = Some(pem.into()))
    }

    /// Presents this client certificate and its key, both in PEM form.
    #[cfg(feature = "tls")]
    pub fn tls_identity(self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.with(|target| {
            (target.tls.certificate, target.tls.key) = (Some(certificate.into()), Some(key.into()))
        })
    }

    /// Connects, checks the server, and waits out the grace of one that has just started.
    ///
    /// # Errors
    /// The URL is wrong, the server cannot be reached or refuses the login, or it is a replica,
    /// may evict locks, or hides what makes it safe.
    ///
    /// # Cancel safety
    /// Safe: all that it writes is the server's marker.
    pub async fn connect(self) -> Result<RedisBackend, BackendError> {
        let backend = self.connect_lazy()?;
        backend.get_ready().await?;
        Ok(backend)
    }

    /// Makes the backend with no I/O and no runtime. The first lock connects, with the same checks.
    ///
    /// # Errors
    /// The URL or the prefix is wrong.
    pub fn connect_lazy(self) -> Result<RedisBackend, BackendError> {
        let target = self.target?;
        let prefix = target.prefix.clone().unwrap_or_else(|| DEFAULT_PREFIX.into());
        let context = Arc::new(Context::new(Layout::new(prefix)?, target.safety));
        let topology = Topology::new(target.into_servers()?, &context)?;
        Ok(RedisBackend::new(context, topology))
    }

    fn with(mut self, change: impl FnOnce(&mut Target)) -> Self {
        if let Ok(target) = &mut self.target {
            change(target);
        }
        self
    }
}

impl fmt::Debug for RedisBackendBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBackendBuilder").finish_non_exhaustive()
    }
}
