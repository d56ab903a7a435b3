//! One program on each store, chosen by its URL.

use std::time::Duration;

use lock_connect::{connect, connect_lazy, lock_redis::redis};
use lock_core::{LockError, LockManager};
use lock_testkit::{PostgresServer, Proxy, RedisServer};

async fn manager(url: &str) -> LockManager {
    LockManager::new(connect(url).await.unwrap())
}

async fn refusal(locks: &LockManager) -> String {
    match locks.check().await {
        Err(LockError::Backend { source, .. }) => source.to_string(),
        other => panic!("expected a failure of the store, got {other:?}"),
    }
}

#[tokio::test]
async fn all_who_name_one_store_exclude_each_other() {
    let (redis, postgres) = tokio::join!(RedisServer::start(), PostgresServer::start());
    let (redis, postgres) = (redis.unwrap(), postgres.unwrap());
    let ([mysql, sqlite, etcd], _kept) = crate::setup::other_stores().await;
    for url in ["local://".to_owned(), redis.url(), postgres.url(), mysql, sqlite, etcd] {
        let (eager, lazy) = (manager(&url).await, LockManager::new(connect_lazy(&url).unwrap()));
        lazy.check().await.unwrap();
        // The other tests share `local://`.
        let left = eager.list("").await.unwrap();
        assert!(left.iter().all(|lock| url == "local://" && !lock.key.contains("check")));

        let first = eager.lock("k").acquire().await.unwrap();
        assert!(lazy.lock("k").try_acquire().await.unwrap().is_none());
        let fence = first.fence();
        let (next, _) = tokio::join!(lazy.lock("k").acquire(), first.release());
        assert!(next.unwrap().fence() > fence);

        lazy.shutdown().await;
        assert!(matches!(lazy.check().await, Err(LockError::ShuttingDown { .. })));
    }
}

#[tokio::test]
async fn a_check_fails_on_a_redis_that_can_still_be_read() {
    let server = RedisServer::start().await.unwrap();
    let (locks, mut admin) = (manager(&server.url()).await, server.connection().await.unwrap());
    let mut set = async |name: &str, value: &str| {
        redis::cmd("CONFIG").arg(&["SET", name, value]).exec_async(&mut admin).await.unwrap();
    };
    for (setting, cause) in [("maxmemory", "OOM"), ("min-replicas-to-write", "NOREPLICAS")] {
        set(setting, "1").await;
        assert!(refusal(&locks).await.contains(cause), "{}", refusal(&locks).await);
        locks.inspect("k").await.unwrap();
        set(setting, "0").await;
        locks.check().await.unwrap();
    }
}

#[tokio::test]
async fn a_check_fails_in_a_grace_and_on_a_silent_store() {
    let server = RedisServer::start().await.unwrap();
    let closed = connect_lazy(format!("redis://{}?restart_grace=1h", server.address())).unwrap();
    assert!(refusal(&LockManager::new(closed)).await.contains("grants nothing"));

    let proxy = Proxy::start(server.address()).unwrap();
    let backend = connect(server.url_via(proxy.address())).await.unwrap();
    let locks = LockManager::builder(backend).store_timeout(Duration::from_millis(200)).build();
    proxy.go_silent();
    assert!(refusal(&locks).await.contains("answer within 100"));
}

#[tokio::test]
async fn the_builders_settings_work_in_the_url() {
    let server = RedisServer::start().await.unwrap();
    let locks = manager(&format!("{}&prefix=%7Bbilling%7D:", server.url())).await;
    let _held = locks.lock("k").acquire().await.unwrap();
    let mut admin = server.connection().await.unwrap();
    assert!(redis::Cmd::exists("{billing}:k").query_async::<bool>(&mut admin).await.unwrap());

    let server = PostgresServer::start().await.unwrap();
    for (option, cause) in [
        ("create_table=false", "does not exist"),
        ("create_table=maybe", "true or false"),
        ("pool_size=0", "1 to 1000"),
        ("pool_size=many", "a whole number"),
    ] {
        let error = connect(format!("{}?{option}", server.url())).await.err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
    manager(&format!("{}?pool_size=1&create_table=true", server.url()))
        .await
        .check()
        .await
        .unwrap();
}
