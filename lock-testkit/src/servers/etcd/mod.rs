//! Throw-away etcd clusters.

mod builder;
mod cluster;
mod member;

pub use builder::EtcdClusterBuilder;
pub use cluster::EtcdCluster;
pub use member::EtcdMember;
