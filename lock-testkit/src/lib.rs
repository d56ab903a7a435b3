//! Test tools for distributed locks.

#[cfg(feature = "proxy")]
mod proxy;
#[cfg(feature = "redis-local")]
mod servers;

#[cfg(feature = "proxy")]
pub use proxy::{Proxy, ProxyStats};
#[cfg(all(feature = "tls", feature = "redis-local"))]
pub use servers::certificates::Certificates;
#[cfg(feature = "redis-local")]
pub use servers::redis::{
    RedisCluster, RedisGroupBuilder, RedisNode, RedisReplicaPair, RedisSentinel, RedisServer,
    RedisServerBuilder, SlotMove,
};
