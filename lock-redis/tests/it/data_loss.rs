//! A server that forgets its data.

use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::LossReason;
use lock_testkit::{Proxy, RedisServer};

use crate::support::{Admin, Occupant, Rig, TTL, newcomer, reason, succeeds, until_waiting};

/// With INFO forbidden, and the two settings that this calls for.
fn blind_url(server: &RedisServer) -> String {
    format!("redis://blind:blind@{}?allow_eviction=true&min_replicas=0", server.address())
}

async fn server_with_blind_user() -> RedisServer {
    let user = "--user blind on >blind ~* &* +@all -info".split(' ');
    RedisServer::builder().local().args(user).start().await.unwrap()
}

async fn admin(server: &RedisServer) -> Admin {
    Admin(server.connection().await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_restart_stops_holders_before_it_grants_again() {
    let server = server_with_blind_user().await;
    for url in [server.url(), blind_url(&server)] {
        let a = newcomer(&url);
        let before = a.lock("k").run(|lease| async move { lease.fence() }).await.unwrap();
        // Neither lease is due for renewal, so only the patrol can find out.
        let fixed = Occupant::enter(a.lock("fixed").renew(false)).await;
        let holder = Occupant::enter(a.lock("k")).await;
        server.restart().await.unwrap();

        let guard = succeeds(&holder, &newcomer(&url)).await;
        assert!(guard.fence() > before && !fixed.is_inside());
        guard.release().await.unwrap();
        for occupant in [holder, fixed] {
            assert_eq!(reason(occupant.loss().await), LossReason::Gone);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_on_a_half_open_connection_still_finds_out_in_time() {
    let server = RedisServer::start().await.unwrap();
    let proxy = Proxy::start(server.address()).unwrap();
    let holder = Occupant::enter(newcomer(&server.url_via(proxy.address())).lock("k")).await;
    tokio::time::sleep(TTL).await;
    proxy.go_silent();
    server.restart().await.unwrap();
    proxy.wait_until(|stats| stats.requests_dropped > 0).await;
    proxy.heal();
    drop(succeeds(&holder, &newcomer(&server.url())).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flush_stops_holders_before_a_waiting_rival_enters() {
    let server = RedisServer::start().await.unwrap();
    let (a, b) = (newcomer(&server.url()), newcomer(&server.url()));
    for (flush, renew) in [("FLUSHALL", true), ("FLUSHDB ASYNC", false), ("SWAPDB 0 1", true)] {
        let holder = Occupant::enter(a.lock("k").renew(renew)).await;
        let wipe = async {
            until_waiting(&a, "k", 1).await;
            admin(&server).await.run(flush).await;
        };
        tokio::join!(succeeds(&holder, &b), wipe).0.release().await.unwrap();
        assert_eq!(reason(holder.loss().await), LossReason::Gone);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_stops_in_time_though_no_renewal_can_tell_it() {
    // Of all that a holder sends, only a renewal needs MGET.
    let user = "--user deaf on >deaf ~* &* +@all -mget".split(' ');
    let server = RedisServer::builder().local().args(user).start().await.unwrap();
    let (deaf, rival) =
        (newcomer(&server.url().replace("://", "://deaf:deaf@")), newcomer(&server.url()));
    for keeps_marker in [true, false] {
        rival.lock("warm").run(|_| async {}).await.unwrap();
        admin(&server).await.run("SAVE").await;
        let holder = Occupant::enter(deaf.lock("k")).await;
        match keeps_marker {
            true => server.restart_from_snapshot().await.unwrap(),
            false => admin(&server).await.run("FLUSHALL").await,
        }
        succeeds(&holder, &rival).await.release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_snapshot_that_loads_slowly_stops_only_the_holders_that_it_lacks() {
    let server = server_with_blind_user().await;
    let slow = ["--key-load-delay", "30000", "--loading-process-events-interval-bytes", "1024"];
    let slow = RedisServer::builder().local().args(slow).start().await.unwrap();
    for (server, url) in [(&slow, slow.url()), (&server, blind_url(&server))] {
        let a = newcomer(&url);
        let saved = Occupant::enter(a.lock("saved")).await;
        let filler = "for i = 1, 120 do redis.call('SET', i, string.rep(i, 9)) end";
        redis::cmd("EVAL").arg(filler).arg(0).exec_async(&mut admin(server).await.0).await.unwrap();
        admin(server).await.run("SAVE").await;
        let unsaved = Occupant::enter(a.lock("k")).await;
        server.restart_from_snapshot().await.unwrap();
        drop(succeeds(&unsaved, &newcomer(&url)).await);
        assert!(saved.is_inside(), "a lock that survived was given up");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_distant_holders_all_stop_in_time() {
    let server = RedisServer::builder().local().start().await.unwrap();
    let proxy = Proxy::start(server.address()).unwrap();
    let (a, b) = (newcomer(&server.url_via(proxy.address())), newcomer(&server.url()));
    let many = std::env::var("LOCK_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap()) * 8000;
    for keeps_marker in [false, true] {
        a.lock("warm").run(|_| async {}).await.unwrap();
        admin(&server).await.run("SAVE").await;
        let mut guards = Vec::new();
        for thousand in 0..many / 1000 {
            let keys = (0..1000).map(|n| format!("{keeps_marker}:{thousand}:{n}"));
            let ttl = Duration::from_mins(5);
            guards.extend(
                try_join_all(keys.map(|key| a.lock(key).ttl(ttl).acquire())).await.unwrap(),
            );
        }
        // So slow that renewals alone could not tell them all in time.
        proxy.delay(Duration::from_millis(75));
        match keeps_marker {
            true => server.restart_from_snapshot().await.unwrap(),
            false => server.restart().await.unwrap(),
        }
        b.lock("any").run(|_| async {}).await.unwrap();
        assert_eq!(guards.iter().filter(|guard| guard.is_held()).count(), 0);
        proxy.heal();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_step_of_the_servers_clock_stops_holders_before_a_rival_enters() {
    let clocks = lock_testkit::ShiftedClocks::new().unwrap();
    let server = RedisServer::builder().clocks(&clocks).start().await.unwrap();
    let (a, acquainted) = (newcomer(&server.url()), newcomer(&server.url()));
    acquainted.lock("warm").run(|_| async {}).await.unwrap();
    for rival in [acquainted, newcomer(&server.url())] {
        let holder = Occupant::enter(a.lock("k")).await;
        clocks.step_wall_clock(60.0);
        succeeds(&holder, &rival).await.release().await.unwrap();
    }

    // A smaller step leaves the lease in the store, and takes time off it that must be put back.
    let fixed = Occupant::enter(a.lock("k").ttl(Duration::from_mins(1)).renew(false)).await;
    clocks.step_wall_clock(45.0);
    let left = async || admin(&server).await.ask::<i64>("PTTL lock:k").await;
    crate::support::eventually("the time is put back", async || left().await > 30_000).await;
    assert!(fixed.is_inside() && left().await <= 60_000);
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
