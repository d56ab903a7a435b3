//! Throw-away real servers.

#[cfg(feature = "tls")]
pub(crate) mod certificates;
mod cleanup;
#[cfg(target_os = "linux")]
pub(crate) mod clocks;
#[cfg(feature = "docker")]
mod container;
mod environment;
mod host;
mod port;
#[cfg(feature = "postgres-local")]
pub(crate) mod postgres;
mod process;
#[cfg(feature = "redis-local")]
pub(crate) mod redis;
mod wait;
