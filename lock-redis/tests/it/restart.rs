//! A server that forgets its data.

use lock_core::{LockError, LossReason};
use lock_testkit::{Proxy, RedisServer};

use crate::support::{Presence, Rig, manager, with_grace};

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_restart_stops_holders_before_it_grants_again() {
    let server = RedisServer::start().await.unwrap();
    let url = with_grace(&server.url());
    let a = manager(&url).await;
    let before = a.lock("k").run(|lease| async move { lease.fence() }).await.unwrap();
    // Neither lease is due for renewal, so only the patrol can find out.
    let holders =
        [Presence::enter(a.lock("k")).await, Presence::enter(a.lock("fixed").renew(false)).await];
    server.restart().await.unwrap();

    // A process that never saw the old server, and does not wait in `connect`.
    let b = lock_core::LockManager::new(
        lock_redis::RedisBackend::builder(&url).connect_lazy().unwrap(),
    );
    let guard = b.lock_all(["k", "fixed"]).acquire().await.unwrap();
    assert!(guard.fence_of("k").unwrap() > before);
    for (presence, call) in holders {
        assert!(!presence.is_inside(), "two bodies at once");
        assert!(matches!(
            call.await.unwrap(),
            Err(LockError::Lost { reason: LossReason::Gone, .. })
        ));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_on_a_half_open_connection_still_finds_out_in_time() {
    let server = RedisServer::start().await.unwrap();
    let proxy = Proxy::start(server.address()).unwrap();
    let a = manager(&with_grace(&server.url_via(proxy.address()))).await;
    let (presence, _call) = Presence::enter(a.lock("k")).await;
    proxy.wait_until(|stats| stats.connections_open == 2).await;
    proxy.go_silent();
    server.restart().await.unwrap();
    proxy.wait_until(|stats| stats.requests_dropped > 0).await;
    proxy.heal();

    let _guard = manager(&with_grace(&server.url())).await.lock("k").acquire().await.unwrap();
    assert!(!presence.is_inside(), "two bodies at once");
}

#[tokio::test]
async fn tokens_rise_after_a_flush_a_rollback_and_a_clock_that_is_behind() {
    let rig = Rig::start().await;
    let fence = async || rig.a.lock("k").run(|lease| async move { lease.fence() }).await.unwrap();
    let set_counter = async |value: u64| {
        let mut admin = rig.admin.0.clone();
        redis::cmd("SET")
            .arg(b"lock:\xfffence{3560}")
            .arg(value)
            .exec_async(&mut admin)
            .await
            .unwrap();
    };
    let first = fence().await;
    rig.admin.run("FLUSHALL").await;
    let second = fence().await;
    set_counter(first).await;
    let third = fence().await;
    assert!(first < second && second < third);

    let ahead = (1 << 53) - 10;
    set_counter(ahead).await;
    assert_eq!([fence().await, fence().await], [ahead + 1, ahead + 2]);
}
