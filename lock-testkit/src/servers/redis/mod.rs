//! Redis and Valkey, alone and in groups.

mod builder;
mod group;
mod launch;
mod server;

pub use builder::RedisServerBuilder;
pub use group::{
    RedisCluster, RedisGroupBuilder, RedisNode, RedisReplicaPair, RedisSentinel, SlotMove,
};
pub use server::RedisServer;

/// Switches off the lock backend's wait after a server start: a new test server forgot nothing.
const URL_OPTIONS: &str = "restart_grace=0s";
