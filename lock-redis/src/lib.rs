#![doc = include_str!("../README.md")]

mod address;
mod backend;
mod batch;
mod builder;
mod context;
mod failure;
mod health;
mod layout;
mod link;
mod node;
mod op;
mod record;
mod snapshot;
mod topology;
mod wakeups;
mod wire;

pub use address::RedisTarget;
pub use backend::RedisBackend;
pub use builder::RedisBackendBuilder;
pub use {deadpool_redis, redis};
