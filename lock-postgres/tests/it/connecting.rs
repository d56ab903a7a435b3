//! Ways to connect, and what is said when they fail.

use std::time::Duration;

use lock_core::{LockBackend, LockError, LockManager};
use lock_postgres::{PostgresBackend, PostgresBackendBuilder, deadpool_postgres};
use lock_testkit::Proxy;

use crate::setup::*;

#[tokio::test]
async fn existing_configs_reach_the_same_locks() {
    let (database, backend, _) = fresh().await;
    grant(&backend, &claim("k")).await;
    let driver: tokio_postgres::Config = database.url().parse().unwrap();
    let pool = deadpool_postgres::Config { url: Some(database.url()), ..Default::default() };
    for builder in [PostgresBackendBuilder::from(driver), pool.into()] {
        assert!(is_busy(&builder.pool_size(1).connect().await.unwrap(), "k").await);
    }
}

#[tokio::test]
async fn a_lazy_backend_outlasts_a_server_that_is_down_or_silent() {
    let (database, proxy) = (database().await, Proxy::start(server().await.address()).unwrap());
    let builder = PostgresBackend::builder(database.url_via(proxy.address()));
    let backend = std::thread::spawn(|| builder.connect_lazy().unwrap()).join().unwrap();
    let locks = LockManager::builder(backend).store_timeout(Duration::from_secs(2)).build();
    for (round, fault) in [Proxy::refuse, Proxy::go_silent].into_iter().enumerate() {
        fault(&proxy);
        let error = locks.lock(format!("a{round}")).acquire().await.unwrap_err();
        assert!(matches!(error, LockError::Backend { .. }), "{error}");
        proxy.heal();
        locks.lock("b").run(|_| async {}).await.unwrap();
    }
}

#[tokio::test]
async fn a_login_slower_than_a_calls_patience_still_completes() {
    let (database, _, _) = fresh().await;
    let proxy = Proxy::start(server().await.address()).unwrap();
    // A statement is one round trip of 200 ms, a login at least two, and patience 350 ms.
    proxy.delay(Duration::from_millis(100));
    let backend = PostgresBackend::builder(database.url_via(proxy.address())).connect_lazy();
    let locks = LockManager::builder(backend.unwrap()).store_timeout(Duration::from_millis(700));
    let locks = locks.build();
    eventually("a call gets through", async || locks.lock("k").acquire().await.is_ok()).await;
}

#[tokio::test]
async fn bad_options_are_refused_by_name() {
    let cases = [
        (PostgresBackend::builder("redis://127.0.0.1"), "expected postgres://"),
        (PostgresBackend::builder("postgres:///shop"), "no host"),
        (PostgresBackend::builder("postgres://127.0.0.1?sslmode=maybe"), "sslmode"),
        (PostgresBackend::builder("postgres://127.0.0.1?failover_grace=9"), "`failover_grace`"),
        (PostgresBackend::builder("postgres://127.0.0.1?lock_table="), "table name"),
        (PostgresBackend::builder("postgres://127.0.0.1").pool_size(0), "pool_size"),
        #[cfg(not(feature = "tls"))]
        (PostgresBackend::builder("postgres://127.0.0.1?sslmode=require"), "`tls` feature"),
        #[cfg(not(feature = "tls"))]
        (PostgresBackend::builder("postgres://127.0.0.1"), "sslmode=disable"),
    ];
    for (builder, cause) in cases {
        let error = builder.connect_lazy().unwrap_err();
        assert!(error.to_string().contains(cause) && !error.is_transient(), "{error}");
    }
}

#[tokio::test]
async fn a_wrong_password_is_named_and_not_shown() {
    let url = format!("postgres://postgres:hunter2@{}", server().await.address());
    let builder = PostgresBackend::builder(url);
    let lazy = builder.clone().connect_lazy().unwrap();
    let error = builder.clone().connect().await.unwrap_err();
    assert!(error.to_string().contains("password authentication") && !error.is_transient());
    let shown = format!("{builder:?} {lazy:?} {error} {error:?}");
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn a_password_with_an_unescaped_at_sign_logs_in() {
    let database = database().await;
    let role = "CREATE ROLE hasty SUPERUSER LOGIN PASSWORD 'Top@127.0.0.1:secret'";
    database.connection().await.unwrap().batch_execute(role).await.unwrap();
    let (address, name) = (server().await.address(), database.name());
    let url = format!("postgres://hasty:Top@127.0.0.1:secret@{address}/{name}");
    let pool = deadpool_postgres::Config { url: Some(url.clone()), ..Default::default() };
    for builder in [PostgresBackend::builder(url), pool.into()] {
        builder.connect().await.unwrap();
    }
}

#[tokio::test]
async fn an_error_carries_the_servers_message_and_not_the_row() {
    let (_, backend, client) = fresh().await;
    client
        .batch_execute("ALTER TABLE lock_leases ADD CONSTRAINT no CHECK (false) NOT VALID")
        .await
        .unwrap();
    let error = backend.acquire(&claim("secret")).await.unwrap_err();
    let shown = format!("{error} {error:?}");
    assert!(shown.contains("check constraint") && !error.may_have_applied(), "{shown}");
    assert!(!shown.contains("secret") && !shown.contains("736563726574"), "{shown}");
}

#[tokio::test]
async fn a_read_only_server_says_so_and_is_used_again_once_it_takes_writes() {
    let (database, backend, client) = fresh().await;
    set_default(&database, "default_transaction_read_only = on").await;
    let error = PostgresBackend::connect(database.url()).await.unwrap_err();
    assert!(error.to_string().contains("need the primary"), "{error}");

    let end_others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'lock-postgres'";
    client.batch_execute(end_others).await.unwrap();
    eventually("the backend reconnects", async || {
        let answer = backend.renew(&claim("k")).await;
        answer.is_err_and(|error| error.to_string().contains("need the primary"))
    })
    .await;
    set_default(&database, "default_transaction_read_only = off").await;
    grant(&backend, &claim("k")).await;
}
