//! What the tests share.

use lock_testkit::{EtcdCluster, MySqlServer};
use tempfile::TempDir;
use tokio::sync::OnceCell;

/// The URLs of a new MySQL database, SQLite file and etcd cluster, and what keeps the last two.
pub(crate) async fn other_stores() -> ([String; 3], (TempDir, EtcdCluster)) {
    static SERVER: OnceCell<MySqlServer> = OnceCell::const_new();
    let server = SERVER.get_or_init(async || MySqlServer::start().await.unwrap()).await;
    let (database, directory) = (server.create_database().await.unwrap(), TempDir::new().unwrap());
    let file = format!("sqlite://{}/locks.db", directory.path().display());
    let etcd = EtcdCluster::start().await.unwrap();
    ([database.url(), file, etcd.url()].map(|url| url + "?restart_grace=0s"), (directory, etcd))
}
