//! What the tests share.

use std::time::Duration;

use lock_core::LockManager;
use lock_mysql::MySqlBackend;
use lock_mysql::mysql_async::Conn;
use lock_mysql::mysql_async::prelude::Queryable;
use lock_testkit::{MySqlDatabase, MySqlServer};
use tokio::sync::OnceCell;

pub(crate) const LONG: Duration = Duration::from_mins(1);

/// For tests that neither crash it nor change its settings.
pub(crate) async fn server() -> &'static MySqlServer {
    static SERVER: OnceCell<MySqlServer> = OnceCell::const_new();
    let builder = MySqlServer::builder().setting("max_connections", 3000);
    SERVER.get_or_init(async || builder.start().await.unwrap()).await
}

pub(crate) async fn database() -> MySqlDatabase {
    server().await.create_database().await.unwrap()
}

/// With no grace, since a new database has forgotten nothing.
pub(crate) async fn connect(url: String) -> MySqlBackend {
    MySqlBackend::builder(url).restart_grace(Duration::ZERO).connect().await.unwrap()
}

pub(crate) async fn manager(url: String) -> LockManager {
    LockManager::new(connect(url).await)
}

pub(crate) async fn refusal(url: String) -> String {
    MySqlBackend::connect(url).await.unwrap_err().to_string()
}

pub(crate) async fn count(connection: &mut Conn, from: &str) -> usize {
    connection.query_first(format!("SELECT COUNT(*) FROM {from}")).await.unwrap().unwrap()
}
