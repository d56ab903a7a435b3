//! Every kind of deployment.

use lock_testkit::{RedisCluster, RedisSentinel};

use super::*;

/// The command is a second `lockctl`, which must see the first.
async fn runs_and_lists(url: &str) {
    let run = finish(lockctl(url, "run k --label outer --").args([LOCKCTL, "list"])).await;
    assert!(run.status == 0 && run.out.contains("(outer)"), "{run:?}");
    assert_eq!(finish(&mut lockctl(url, "list")).await.out, "no locks\n");
    let check = finish(&mut lockctl(url, "check")).await;
    assert!(check.status == 0 && check.out.contains("waiters are woken at once"), "{check:?}");
}

#[tokio::test]
async fn tls_and_unix_sockets() {
    let server = RedisServer::builder().tls().unix_socket().start().await.unwrap();
    let authority = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&authority, &server.certificates().unwrap().ca).unwrap();
    let url = format!("{}&tls_ca={}", server.tls_url().unwrap(), authority.path().display());
    runs_and_lists(&url).await;
    runs_and_lists(&server.unix_url().unwrap()).await;
}

#[tokio::test]
async fn sentinel() {
    runs_and_lists(&RedisSentinel::start().await.unwrap().url()).await;
}

#[tokio::test]
async fn cluster() {
    runs_and_lists(&RedisCluster::start().await.unwrap().url()).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn postgres() {
    let server = lock_testkit::PostgresServer::start().await.unwrap();
    runs_and_lists(&server.url()).await;
    assert_eq!(finish(&mut lockctl(&server.url(), "list --prefix a:")).await.status, 64);

    let silent = lock_testkit::Proxy::start(server.address()).unwrap();
    silent.go_silent();
    let dead = finish(&mut lockctl(&server.database().url_via(silent.address()), "list")).await;
    assert_eq!((dead.status, dead.err.lines().count()), (69, 1), "{dead:?}");
}

#[cfg(feature = "mysql")]
#[tokio::test]
async fn mysql() {
    runs_and_lists(&lock_testkit::MySqlServer::start().await.unwrap().url()).await;
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("locks.db");
    let url = format!("sqlite://{}", path.display());
    let misspelt = finish(&mut lockctl(&url, "list")).await;
    assert!(misspelt.err.contains("does not exist") && !path.exists(), "{misspelt:?}");
    runs_and_lists(&url).await;
}

#[cfg(feature = "etcd")]
#[tokio::test]
async fn etcd() {
    let cluster = lock_testkit::EtcdCluster::start().await.unwrap();
    runs_and_lists(&cluster.url()).await;
    let mut run = lockctl(&cluster.url(), "run k --prefix jobs: --");
    let etcdctl = cluster.etcdctl();
    run.arg(etcdctl.get_program()).args(etcdctl.get_args());
    let run = finish(run.args(["get", "--prefix", "--keys-only", "jobs:k"])).await;
    assert_eq!(run.out.trim(), "jobs:k/s0", "{run:?}");
}
