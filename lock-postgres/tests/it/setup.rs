//! What the tests share.

use std::time::Duration;

use lock_core::backend::{Acquisition, Claim};
use lock_core::{LockBackend, LockManager, Mode};
use lock_postgres::{PostgresBackend, PostgresBackendBuilder};
pub(crate) use lock_testkit::eventually;
use lock_testkit::{PostgresDatabase, PostgresServer};
use tokio::sync::OnceCell;
use tokio_postgres::Client;

pub(crate) const LONG: Duration = Duration::from_mins(1);

/// For tests that do not crash it.
pub(crate) async fn server() -> &'static PostgresServer {
    static SERVER: OnceCell<PostgresServer> = OnceCell::const_new();
    let builder = PostgresServer::builder().setting("fsync", "off").setting("max_connections", 500);
    SERVER.get_or_init(async || builder.start().await.unwrap()).await
}

pub(crate) async fn database() -> PostgresDatabase {
    server().await.create_database().await.unwrap()
}

pub(crate) async fn connect(url: String) -> PostgresBackend {
    connect_with(PostgresBackend::builder(url)).await
}

/// With no grace, since a new database has forgotten nothing.
pub(crate) async fn connect_with(builder: PostgresBackendBuilder) -> PostgresBackend {
    builder.restart_grace(Duration::ZERO).connect().await.unwrap()
}

/// A backend on a new database, and a plain connection to the same.
pub(crate) async fn fresh() -> (PostgresDatabase, PostgresBackend, Client) {
    let database = database().await;
    let (backend, client) = (connect(database.url()).await, database.connection().await.unwrap());
    (database, backend, client)
}

pub(crate) fn claim(key: &str) -> Claim {
    Claim::new(key, Mode::Exclusive, LONG)
}

pub(crate) async fn grant(backend: &PostgresBackend, claim: &Claim) -> u64 {
    match backend.acquire(claim).await.unwrap() {
        Acquisition::Granted { fence } => fence,
        other => panic!("expected a grant, got {other:?}"),
    }
}

/// The table's rows, apart from the server's marker.
pub(crate) const LEASES: &str = "lock_leases WHERE get_byte(key, 0) <> 255";

pub(crate) async fn count(client: &Client, from: &str) -> i64 {
    client.query_one(&format!("SELECT count(*) FROM {from}"), &[]).await.unwrap().get(0)
}

/// Has `callers` on each manager take one key five times, and checks that they never overlap.
pub(crate) async fn contend(managers: &[LockManager], callers: usize) {
    let last = &std::cell::Cell::new(0);
    let callers = managers.iter().cycle().take(managers.len() * callers).map(async |locks| {
        for _ in 0..5 {
            let body = async |lease: lock_core::Lease| {
                assert!(last.replace(lease.fence()) < lease.fence());
                tokio::task::yield_now().await;
                assert_eq!(last.get(), lease.fence());
            };
            locks.lock("hot").wait(LONG).run(body).await.unwrap();
        }
    });
    futures_util::future::join_all(callers).await;
}

pub(crate) async fn is_busy(backend: &PostgresBackend, key: &str) -> bool {
    backend.acquire(&claim(key)).await.unwrap() == Acquisition::Busy
}

/// Joins the queue or keeps its place.
pub(crate) async fn enqueue(backend: &PostgresBackend, claim: &Claim) {
    let answer = backend.acquire(&claim.with_place(Some(LONG))).await.unwrap();
    assert!(matches!(answer, Acquisition::Queued { .. }), "{answer:?}");
}

/// Sets a parameter for the sessions that start from now on.
pub(crate) async fn set_default(database: &PostgresDatabase, setting: &str) {
    let sql = format!("ALTER DATABASE {} SET {setting}", database.name());
    server().await.database().connection().await.unwrap().batch_execute(&sql).await.unwrap();
}

/// Counts the backend's own sessions in the client's database.
pub(crate) async fn sessions(client: &Client, condition: &str) -> i64 {
    let ours = "datname = current_database() AND application_name = 'lock-postgres'";
    count(client, &format!("pg_stat_activity WHERE {ours} AND {condition}")).await
}
