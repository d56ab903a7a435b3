//! Ways to reach a server, and the checks made on it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_core::LockManager;
use lock_redis::{RedisBackend, RedisTarget};
use lock_testkit::RedisServer;

use crate::child::{self, Child};
use crate::support::{Admin, Rig, TTL, cause, eventually, manager, until_waiting};

/// What a server needs if it forbids INFO.
const VOUCHED: &str = "&allow_eviction=true&min_replicas=0";

/// Uses every script: a grant, a renewal, a group, a queue, a hand-off and inspection.
pub(crate) async fn exercise(locks: &LockManager) {
    let reader = || locks.lock("k").shared().ttl(TTL).acquire();
    let readers = tokio::try_join!(reader(), reader()).unwrap();
    let writer = tokio::spawn(locks.lock("k").min_hold(TTL).wait(TTL * 10).run(|_| async {}));
    until_waiting(locks, "k", 1).await;
    tokio::time::sleep(TTL).await;
    tokio::try_join!(readers.0.release(), readers.1.release()).unwrap();
    writer.await.unwrap().unwrap();
    assert!(locks.list("").await.unwrap().len() <= 1);
    locks.force_release_now("k").await.unwrap();
}

pub(crate) async fn works(target: impl Into<RedisTarget>) {
    let locks = LockManager::new(
        RedisBackend::builder(target).restart_grace(Duration::ZERO).connect().await.unwrap(),
    );
    assert_eq!(locks.lock("k").run(|_| async { 7 }).await.unwrap(), 7);
}

#[tokio::test]
async fn a_url_a_client_a_pool_config_and_a_unix_socket_all_connect() {
    let server = RedisServer::builder().password("p@ss/word").unix_socket().start().await.unwrap();
    works(server.url()).await;
    works(server.unix_url().unwrap()).await;
    let client = redis::Client::open(server.url()).unwrap();
    #[cfg(feature = "deadpool-redis")]
    {
        use lock_redis::deadpool_redis::Config;
        works(Config::from_connection_info(client.get_connection_info().clone())).await;
        works(Config::from_url(server.url())).await;
    }
    works(client).await;
    exercise(&manager(&format!("{}&protocol=resp3", server.url())).await).await;
}

#[test]
fn a_lazy_backend_needs_no_runtime_and_no_server() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let server = runtime.block_on(RedisServer::start()).unwrap();
    server.kill().unwrap();
    let locks = LockManager::new(RedisBackend::builder(server.url()).connect_lazy().unwrap());
    runtime.block_on(server.restart()).unwrap();
    drop(runtime);
    locks.lock("k").acquire_blocking().unwrap().release_blocking().unwrap();
}

#[tokio::test]
async fn a_runtimes_connection_closes_with_it() {
    let rig = Rig::start().await;
    for _ in 0..5 {
        let call = rig.a.lock("k").run(|_| async {});
        let elsewhere = || tokio::runtime::Runtime::new().unwrap().block_on(call);
        tokio::task::spawn_blocking(elsewhere).await.unwrap().unwrap();
    }
    eventually("five connections close", async || rig.proxy.stats().connections_open <= 2).await;
    drop(rig.a);
    eventually("the rest close with the backend", async || rig.proxy.stats().connections_open == 0)
        .await;
}

#[tokio::test]
async fn databases_and_prefixes_keep_locks_apart() {
    let rig = Rig::start().await;
    let _held = rig.a.lock("k").acquire().await.unwrap();
    works(format!("redis://{}/3", rig.server.address())).await;
    let billing =
        RedisBackend::builder(rig.server.url()).prefix("billing:").connect().await.unwrap();
    assert!(LockManager::new(billing).lock("k").try_acquire().await.unwrap().is_some());
    let unclosed = RedisBackend::builder(rig.server.url()).prefix("a{b:").connect_lazy();
    assert!(unclosed.unwrap_err().to_string().contains("hash tag"));
}

#[tokio::test]
async fn a_server_that_may_evict_is_refused_unless_allowed() {
    let rig = Rig::start().await;
    rig.admin.run("CONFIG SET maxmemory-policy volatile-lru").await;
    works(rig.server.url()).await;
    rig.admin.run("CONFIG SET maxmemory 1gb").await;
    let refusal = RedisBackend::connect(rig.server.url()).await.unwrap_err().to_string();
    assert!(refusal.contains("noeviction") && refusal.contains("allow_eviction"), "{refusal}");
    works(format!("{}&allow_eviction=true", rig.server.url())).await;

    let lazy = LockManager::new(RedisBackend::builder(rig.server.url()).connect_lazy().unwrap());
    assert!(cause(lazy.lock("k").acquire().await).contains("noeviction"));
    rig.admin.until_empty().await;
    eventually("a live client notices", async || rig.a.lock("k").run(|_| async {}).await.is_err())
        .await;
    rig.admin.run("CONFIG SET maxmemory-policy noeviction").await;
    eventually("and recovers", async || rig.a.lock("k").run(|_| async {}).await.is_ok()).await;
}

/// The rules in the manual's `ACL SETUSER` line.
pub(crate) fn documented_acl() -> String {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/redis.md")).unwrap();
    let rules = manual.split_once("ACL SETUSER").unwrap().1.split_once("```").unwrap().0;
    format!("ACL SETUSER {}", rules.split_whitespace().collect::<Vec<_>>().join(" "))
}

pub(crate) fn as_documented_user(url: &str) -> String {
    url.replace("://", "://locks:PASSWORD@")
}

pub(crate) async fn assert_nothing_was_denied(admin: &Admin) {
    let denied: Vec<HashMap<String, redis::Value>> = admin.ask("ACL LOG").await;
    // The client library introduces itself with CLIENT SETINFO, and ignores the answer.
    assert!(
        denied.iter().all(|entry| format!("{:?}", entry["object"]).contains("client")),
        "{denied:?}"
    );
}

#[tokio::test]
async fn the_documented_acl_is_enough() {
    let rig = Rig::start().await;
    rig.admin.run(&documented_acl()).await;
    let locks = manager(&as_documented_user(&rig.server.url())).await;
    exercise(&locks).await;
    rig.admin.run("SET lock:foreign x").await;
    assert_eq!(locks.force_release_now("foreign").await.unwrap(), 1);
    assert_nothing_was_denied(&rig.admin).await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn without_info_or_pubsub_locks_work_and_one_line_says_that_waiters_poll() {
    if let Some(url) = child::role() {
        let log = Log::default();
        let writer = log.clone();
        tracing_subscriber::fmt().with_writer(move || writer.clone()).init();
        exercise(&manager(&url).await).await;
        let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
        assert_eq!(log.lines().count(), 1, "{log}");
        return assert!(log.contains("refuses SUBSCRIBE"), "{log}");
    }
    let rig = Rig::start().await;
    rig.admin.run(&format!("{} -info resetchannels", documented_acl())).await;
    Child::spawn(&(as_documented_user(&rig.server.url()) + VOUCHED)).succeeds().await;
}

#[test]
fn a_url_that_needs_a_missing_feature_names_it() {
    for (url, feature, enabled) in [
        ("rediss://127.0.0.1", "`tls`", cfg!(feature = "tls")),
        ("redis+sentinel://127.0.0.1/main", "`sentinel`", cfg!(feature = "sentinel")),
    ] {
        let refusal = RedisBackend::builder(url).connect_lazy().err();
        assert_eq!(
            refusal.map(|error| error.to_string().contains(feature)),
            (!enabled).then_some(true),
            "{url}"
        );
    }
}

/// With INFO forbidden, nothing but CROSSSLOT shows that the server is sharded, as behind a proxy.
#[tokio::test]
async fn a_server_that_looks_standalone_but_answers_crossslot_just_works() {
    let cluster = lock_testkit::RedisCluster::single_node().await.unwrap();
    let node = &cluster.nodes()[0];
    Admin(node.connection().await.unwrap())
        .run("ACL SETUSER blind on >blind ~* &* +@all -info -cluster")
        .await;
    for url in [node.url(), node.url().replace("://", "://blind:blind@") + VOUCHED] {
        let locks = manager(&url).await;
        let guard =
            locks.lock_all((0..50).map(|n| n.to_string())).ttl(TTL).acquire().await.unwrap();
        tokio::time::sleep(TTL).await;
        guard.release().await.unwrap();
        exercise(&locks).await;
    }
}
