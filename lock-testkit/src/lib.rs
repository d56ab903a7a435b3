#![doc = include_str!("../README.md")]

pub mod conformance;

mod faults;
mod memory;
mod observe;
#[cfg(feature = "proxy")]
mod proxy;
#[cfg(any(
    feature = "redis-local",
    feature = "postgres-local",
    feature = "mysql-local",
    feature = "etcd-local"
))]
mod servers;

pub use faults::{Call, Fault};
pub use memory::{MemoryBackend, Rival};
pub use observe::{Occupant, eventually};
#[cfg(feature = "proxy")]
pub use proxy::{Proxy, ProxyStats};
#[cfg(all(
    feature = "tls",
    any(
        feature = "redis-local",
        feature = "postgres-local",
        feature = "mysql-local",
        feature = "etcd-local"
    )
))]
pub use servers::certificates::Certificates;
#[cfg(all(
    target_os = "linux",
    any(feature = "redis-local", feature = "postgres-local", feature = "mysql-local")
))]
pub use servers::clocks::ShiftedClocks;
#[cfg(feature = "etcd-local")]
pub use servers::etcd::{EtcdCluster, EtcdClusterBuilder, EtcdMember};
#[cfg(feature = "mysql-local")]
pub use servers::mysql::{MySqlDatabase, MySqlServer, MySqlServerBuilder};
#[cfg(feature = "postgres-local")]
pub use servers::postgres::{PgBouncer, PostgresDatabase, PostgresServer, PostgresServerBuilder};
#[cfg(feature = "redis-local")]
pub use servers::redis::{
    RedisCluster, RedisGroupBuilder, RedisNode, RedisReplicaPair, RedisSentinel, RedisServer,
    RedisServerBuilder, SlotMove,
};
