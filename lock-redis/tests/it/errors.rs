//! Errors say what happened.

use std::time::Duration;

use lock_core::{LockError, LockManager, distributed_lock};
use lock_redis::RedisBackend;
use lock_testkit::RedisServer;

use crate::support::{Rig, cause, eventually};

#[distributed_lock(key = "secret-key", manager = locks, wait = 0, on_busy = Ok("skipped"))]
async fn job(locks: &LockManager) -> Result<&'static str, LockError> {
    Ok("ran")
}

fn impatient(url: &str) -> LockManager {
    let backend = RedisBackend::builder(url).connect_lazy().unwrap();
    LockManager::builder(backend).store_timeout(Duration::from_secs(2)).build()
}

#[tokio::test]
async fn a_store_that_is_down_is_never_busy() {
    let rig = Rig::start().await;
    let locks = impatient(&rig.server.url());
    rig.server.kill().unwrap();
    assert!(cause(job(&locks).await).contains("cannot connect"));
    let error = RedisBackend::connect(rig.server.url()).await.unwrap_err();
    assert!(error.to_string().contains(&rig.server.address().to_string()), "{error}");
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_named_and_never_shown() {
    let server = RedisServer::builder().password("right").start().await.unwrap();
    let wrong = format!("redis://:hunter2@{}", server.address());
    let builder = RedisBackend::builder(&wrong);
    let mut shown = format!("{builder:?} {:?}", lock_redis::RedisTarget::from(&wrong));
    let error = builder.connect().await.unwrap_err();
    assert!(!error.is_transient() && error.to_string().to_lowercase().contains("pass"), "{error}");
    let lazy = RedisBackend::builder(&wrong).connect_lazy().unwrap();
    shown += &format!(
        "{error:?} {lazy:?} {:?}",
        job(&LockManager::new(lazy.clone())).await.unwrap_err()
    );
    assert!(!shown.contains("hunter2"), "{shown}");

    let missing = format!("redis://{}", server.address());
    assert!(RedisBackend::connect(&missing).await.unwrap_err().to_string().contains("NOAUTH"));
    assert!(cause(job(&impatient(&missing)).await).contains("NOAUTH"));
}

#[tokio::test]
async fn a_full_server_refuses_grants_but_still_renews_and_releases() {
    let rig = Rig::start().await;
    let guard = rig.a.lock("k").ttl(Duration::from_secs(3)).acquire().await.unwrap();
    rig.admin.run("CONFIG SET maxmemory 1").await;
    assert!(cause(job(&rig.b).await).contains("OOM"));
    eventually("a renewal works", async || rig.admin.figure("cmdstat_pexpire:calls=").await > 0)
        .await;
    guard.release().await.unwrap();
    assert!(!rig.admin.has("k").await);

    // It takes a marker too, or holders could not be told of a restart.
    rig.admin.run("FLUSHALL").await;
    RedisBackend::connect(rig.server.url()).await.unwrap();
    assert_eq!(rig.admin.ask::<u64>("DBSIZE").await, 1);
}

#[tokio::test]
async fn a_read_only_server_is_never_busy_even_when_the_key_is_held() {
    let rig = Rig::start().await;
    let _holder = rig.a.lock("secret-key").acquire().await.unwrap();
    let nowhere = lock_testkit::Proxy::start(rig.server.address()).unwrap();
    nowhere.refuse();
    rig.admin.run(&format!("REPLICAOF 127.0.0.1 {}", nowhere.address().port())).await;
    assert!(cause(job(&impatient(&rig.server.url())).await).contains("READONLY"));
}

#[tokio::test]
async fn a_failed_release_keeps_the_result_and_is_finished_later() {
    let rig = Rig::start().await;
    let call = rig.a.lock("k").run(|_| async {
        rig.proxy.refuse();
        7
    });
    assert_eq!(call.await.unwrap(), 7);
    assert!(rig.admin.has("k").await);
    rig.proxy.heal();
    rig.admin.until_empty().await;
}

#[tokio::test]
async fn a_repeated_release_is_no_loss_and_spares_the_next_holder() {
    let rig = Rig::start().await;
    let call = rig.a.lock("k").run(|_| async {
        rig.proxy.drop_replies();
        7
    });
    let next = async {
        rig.proxy.wait_until(|stats| stats.replies_dropped > 0).await;
        let guard = rig.b.lock("k").acquire().await.unwrap();
        rig.proxy.heal();
        rig.proxy.cut();
        guard
    };
    let (result, next) = tokio::join!(call, next);
    assert_eq!(result.unwrap(), 7);
    rig.a.shutdown().await;
    next.release().await.unwrap();
}

#[tokio::test]
async fn a_silent_server_fails_the_call_and_the_next_call_works() {
    let rig = Rig::start().await;
    let locks = impatient(&rig.server.url_via(rig.proxy.address()));
    job(&locks).await.unwrap();
    rig.proxy.go_silent();
    assert!(cause(job(&locks).await).contains("answer"));
    rig.proxy.heal();
    assert_eq!(job(&locks).await.unwrap(), "ran");
}

#[tokio::test]
async fn one_bad_key_does_not_fail_its_batch() {
    let rig = Rig::start().await;
    rig.admin.run("RPUSH lock:list x").await;
    rig.admin.run("ACL SETUSER default resetkeys ~lock:[^s]*").await;
    let locks = crate::support::manager(&rig.server.url()).await;
    let attempt = |key| locks.lock(key).try_acquire();
    let (a, list, forbidden, b) =
        tokio::join!(attempt("a"), attempt("list"), attempt("secret-key"), attempt("b"));
    assert!(a.unwrap().is_some() && b.unwrap().is_some());
    assert!(list.unwrap().is_none(), "a key of any type excludes, as it does `SET NX`");
    let cause = cause(forbidden);
    assert!(cause.contains("NOPERM") && !cause.contains("secret-key"), "{cause}");
    assert_eq!(locks.force_release_now("list").await.unwrap(), 0, "data is not a lock");
}

#[tokio::test]
async fn a_bad_ttl_is_named_and_a_zero_wait_is_one_attempt() {
    let rig = Rig::start().await;
    for ttl in [Duration::ZERO, Duration::from_micros(49_999), Duration::MAX] {
        let error = rig.a.lock("k").ttl(ttl).acquire().await.unwrap_err();
        assert!(
            matches!(&error, LockError::Invalid { reason, .. } if reason.contains("ttl")),
            "{error}"
        );
    }
    let _holder = rig.a.lock("k").ttl(Duration::from_secs_f64(100.000_5)).acquire().await.unwrap();
    let before = rig.admin.script_calls().await;
    assert!(rig.b.lock("k").wait(Duration::ZERO).acquire().await.unwrap_err().is_busy());
    assert_eq!(rig.admin.script_calls().await, before + 1);
}
