//! Throw-away real servers.

#[cfg(feature = "tls")]
pub(crate) mod certificates;
mod cleanup;
#[cfg(target_os = "linux")]
pub(crate) mod clocks;
#[cfg(feature = "docker")]
mod container;
mod environment;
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
