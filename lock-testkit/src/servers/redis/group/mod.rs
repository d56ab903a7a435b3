//! Replica pairs, Sentinel groups and clusters, made of local processes.

mod builder;
mod cluster;
mod cluster_view;
mod network;
mod node;
mod pair;
mod replication;
mod sentinel;
mod slot_move;

pub use builder::RedisGroupBuilder;
pub use cluster::RedisCluster;
pub use node::RedisNode;
pub use pair::RedisReplicaPair;
pub use sentinel::RedisSentinel;
pub use slot_move::SlotMove;
