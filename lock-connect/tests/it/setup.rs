//! What the tests share.

use lock_testkit::MySqlServer;
use tempfile::TempDir;
use tokio::sync::OnceCell;

/// The URLs of a new MySQL database and a new SQLite file, and the file's directory.
pub(crate) async fn mysql_and_sqlite() -> ([String; 2], TempDir) {
    static SERVER: OnceCell<MySqlServer> = OnceCell::const_new();
    let server = SERVER.get_or_init(async || MySqlServer::start().await.unwrap()).await;
    let (database, directory) = (server.create_database().await.unwrap(), TempDir::new().unwrap());
    let file = format!("sqlite://{}/locks.db", directory.path().display());
    ([database.url(), file].map(|url| url + "?restart_grace=0s"), directory)
}
