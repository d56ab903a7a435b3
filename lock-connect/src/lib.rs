#![doc = include_str!("../README.md")]

mod store;

use std::sync::{Arc, LazyLock};

use lock_core::{BackendError, LocalBackend, LockBackend};
#[cfg(feature = "etcd")]
pub use lock_etcd;
#[cfg(feature = "mysql")]
pub use lock_mysql;
#[cfg(feature = "postgres")]
pub use lock_postgres;
#[cfg(feature = "redis")]
pub use lock_redis;
#[cfg(feature = "sqlite")]
pub use lock_sqlite;

use crate::store::Store;

/// Any backend, for [`LockManager::new`](lock_core::LockManager::new).
pub type Backend = Arc<dyn LockBackend>;

/// One for the process, so that all who name `local://` exclude each other.
static LOCAL: LazyLock<LocalBackend> = LazyLock::new(LocalBackend::new);

/// Connects to the store that `url` names, checks it, and waits out any grace.
///
/// # Errors
/// The URL is wrong or needs another feature, or the store is out of reach or unfit for locks.
///
/// # Cancel safety
/// Safe.
pub async fn connect(url: impl AsRef<str>) -> Result<Backend, BackendError> {
    Builder::new(url)?.connect().await
}

/// Makes the backend with no I/O and no runtime. The first lock connects, with the same checks.
///
/// # Errors
/// The URL is wrong or needs another feature.
pub fn connect_lazy(url: impl AsRef<str>) -> Result<Backend, BackendError> {
    Builder::new(url)?.connect_lazy()
}

/// The builder of the store that a URL names, for settings that a URL cannot hold.
#[derive(Debug)]
#[non_exhaustive]
#[must_use]
pub enum Builder {
    /// This process's memory.
    Local,
    /// Redis or Valkey.
    #[cfg(feature = "redis")]
    Redis(Box<lock_redis::RedisBackendBuilder>),
    /// PostgreSQL.
    #[cfg(feature = "postgres")]
    Postgres(Box<lock_postgres::PostgresBackendBuilder>),
    /// MySQL or MariaDB.
    #[cfg(feature = "mysql")]
    MySql(Box<lock_mysql::MySqlBackendBuilder>),
    /// etcd.
    #[cfg(feature = "etcd")]
    Etcd(Box<lock_etcd::EtcdBackendBuilder>),
    /// A SQLite file.
    #[cfg(feature = "sqlite")]
    Sqlite(lock_sqlite::SqliteBackendBuilder),
}

impl Builder {
    /// Chooses the store. A mistake in the rest of the URL is reported on connecting.
    ///
    /// # Errors
    /// The scheme is unknown, or needs another feature.
    pub fn new(url: impl AsRef<str>) -> Result<Self, BackendError> {
        let url = url.as_ref();
        match Store::named_by(url)? {
            Store::Local => Ok(Self::Local),
            #[cfg(feature = "redis")]
            Store::Redis => Ok(Self::Redis(lock_redis::RedisBackend::builder(url).into())),
            #[cfg(feature = "postgres")]
            Store::Postgres => {
                Ok(Self::Postgres(lock_postgres::PostgresBackend::builder(url).into()))
            }
            #[cfg(feature = "mysql")]
            Store::MySql => Ok(Self::MySql(lock_mysql::MySqlBackend::builder(url).into())),
            #[cfg(feature = "sqlite")]
            Store::Sqlite => Ok(Self::Sqlite(lock_sqlite::SqliteBackend::builder(url))),
            #[cfg(feature = "etcd")]
            Store::Etcd => Ok(Self::Etcd(lock_etcd::EtcdBackend::builder(url).into())),
            #[allow(unreachable_patterns, reason = "a build may have every feature")]
            missing => {
                let feature = format!("{missing:?}").to_lowercase();
                let cure = format!("this URL needs the `{feature}` feature of lock-connect");
                Err(BackendError::refused(cure))
            }
        }
    }

    /// As [`connect`] does.
    ///
    /// # Errors
    /// As for [`connect`].
    ///
    /// # Cancel safety
    /// Safe.
    pub async fn connect(self) -> Result<Backend, BackendError> {
        Ok(match self {
            Self::Local => Arc::new(LOCAL.clone()),
            #[cfg(feature = "redis")]
            Self::Redis(builder) => Arc::new(builder.connect().await?),
            #[cfg(feature = "postgres")]
            Self::Postgres(builder) => Arc::new(builder.connect().await?),
            #[cfg(feature = "mysql")]
            Self::MySql(builder) => Arc::new(builder.connect().await?),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(builder) => Arc::new(builder.connect().await?),
            #[cfg(feature = "etcd")]
            Self::Etcd(builder) => Arc::new(builder.connect().await?),
        })
    }

    /// As [`connect_lazy`] does.
    ///
    /// # Errors
    /// As for [`connect_lazy`].
    pub fn connect_lazy(self) -> Result<Backend, BackendError> {
        Ok(match self {
            Self::Local => Arc::new(LOCAL.clone()),
            #[cfg(feature = "redis")]
            Self::Redis(builder) => Arc::new(builder.connect_lazy()?),
            #[cfg(feature = "postgres")]
            Self::Postgres(builder) => Arc::new(builder.connect_lazy()?),
            #[cfg(feature = "mysql")]
            Self::MySql(builder) => Arc::new(builder.connect_lazy()?),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(builder) => Arc::new(builder.connect_lazy()?),
            #[cfg(feature = "etcd")]
            Self::Etcd(builder) => Arc::new(builder.connect_lazy()?),
        })
    }
}
