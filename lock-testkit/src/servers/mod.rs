//! Throw-away real servers.

#[cfg(feature = "tls")]
pub(crate) mod certificates;
mod cleanup;
#[cfg(all(
    target_os = "linux",
    any(feature = "redis-local", feature = "postgres-local", feature = "mysql-local")
))]
pub(crate) mod clocks;
#[cfg(feature = "docker")]
mod container;
mod environment;
#[cfg(feature = "etcd-local")]
pub(crate) mod etcd;
#[cfg(any(feature = "redis-local", feature = "postgres-local"))]
mod host;
#[cfg(feature = "mysql-local")]
pub(crate) mod mysql;
mod port;
#[cfg(feature = "postgres-local")]
pub(crate) mod postgres;
mod process;
#[cfg(feature = "redis-local")]
pub(crate) mod redis;
#[cfg(any(feature = "postgres-local", feature = "mysql-local"))]
mod user;
mod wait;
