//! The proxy and the throw-away servers, against real sockets and processes.

#[cfg(feature = "proxy")]
mod proxy;
#[cfg(feature = "redis-local")]
mod redis_groups;
#[cfg(feature = "redis-local")]
mod redis_server;
