//! What the tests share.

use std::time::Duration;

use lock_core::LockManager;
use lock_etcd::EtcdBackend;
use lock_testkit::{EtcdCluster, eventually};
use tokio::sync::OnceCell;

pub(crate) const LONG: Duration = Duration::from_mins(1);

/// For tests that neither disturb it nor change its settings.
pub(crate) async fn shared() -> &'static EtcdCluster {
    static CLUSTER: OnceCell<EtcdCluster> = OnceCell::const_new();
    CLUSTER.get_or_init(async || EtcdCluster::start().await.unwrap()).await
}

/// With no grace, since a new cluster has forgotten nothing.
pub(crate) async fn connect(url: String) -> EtcdBackend {
    EtcdBackend::builder(url).restart_grace(Duration::ZERO).connect().await.unwrap()
}

pub(crate) async fn manager(url: String) -> LockManager {
    LockManager::new(connect(url).await)
}

pub(crate) async fn refusal(url: String) -> String {
    EtcdBackend::connect(url).await.unwrap_err().to_string()
}

pub(crate) async fn until_waiting(locks: &LockManager, key: &str, waiters: usize) {
    let queued = async || locks.inspect(key).await.unwrap().waiters.len() == waiters;
    eventually("the waiters queue", queued).await;
}
