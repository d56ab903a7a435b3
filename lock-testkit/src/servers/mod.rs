//! Throw-away real servers.

#[cfg(feature = "tls")]
pub(crate) mod certificates;
mod cleanup;
mod port;
mod process;
pub(crate) mod redis;
mod wait;
