#![doc = include_str!("../README.md")]

mod address;
mod backend;
mod builder;
mod failure;
mod format;
mod node;
mod safety;
mod script;
mod topology;

pub use address::RedisTarget;
pub use backend::RedisBackend;
pub use builder::RedisBackendBuilder;
pub use {deadpool_redis, redis};
