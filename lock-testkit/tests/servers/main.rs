//! The proxy and the throw-away servers, against real sockets and processes.

#[cfg(all(target_os = "linux", feature = "redis-local", feature = "postgres-local"))]
mod clocks;
#[cfg(all(feature = "redis", feature = "postgres"))]
mod containers;
#[cfg(all(target_os = "linux", feature = "redis", feature = "postgres"))]
mod leftovers;
#[cfg(feature = "postgres-local")]
mod postgres;
#[cfg(feature = "proxy")]
mod proxy;
#[cfg(feature = "redis-local")]
mod redis_groups;
#[cfg(feature = "redis-local")]
mod redis_server;
#[cfg(all(feature = "tls", feature = "redis-local", feature = "postgres-local"))]
mod tls;
