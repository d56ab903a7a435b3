#![doc = include_str!("../README.md")]

// The layers, from the top. Each uses only those after it.
mod builder;

mod backend;

mod route;

mod topology;

mod node;

mod address;

mod script;

mod format;

mod failure;

mod safety;

pub use address::RedisTarget;
pub use backend::RedisBackend;
pub use builder::RedisBackendBuilder;
#[cfg(feature = "deadpool-redis")]
pub use deadpool_redis;
pub use redis;
