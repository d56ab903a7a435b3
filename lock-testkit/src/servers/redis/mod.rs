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
