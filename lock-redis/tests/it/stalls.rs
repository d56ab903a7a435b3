//! A server that stalls, fills up or gains a replica costs no lock and no place in a queue.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::LockManager;
use lock_redis::RedisBackend;
use lock_testkit::RedisServer;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::distance::Site;
use crate::scenarios::steps::*;
use crate::support::{Admin, Occupant, cause, eventually, with_grace};

pub(crate) async fn stall(site: &Site, period: Duration) {
    site.server.freeze().unwrap();
    sleep(period).await;
    site.server.thaw().unwrap();
}

/// How many commands the server runs in the next `period`, those of scripts included.
async fn commands_during(site: &Site, period: Duration) -> u64 {
    let before = site.admin.figure("total_commands_processed:").await;
    sleep(period).await;
    site.admin.figure("total_commands_processed:").await - before
}

#[tokio::test(flavor = "multi_thread")]
async fn the_clean_up_after_a_long_stall_spares_holders_and_ends() {
    // The small case makes up for its fewer calls with a longer wire and a shorter lease.
    let (round_trip, seconds, ttl) =
        if scale() == 1 { (200, 6, Duration::from_secs(10)) } else { (100, 12, DEFAULT_TTL) };
    let site = Site::start().await;
    let locks = site.distant().await;
    set_round_trip(&site.proxy, round_trip);
    let holders = hold(&locks, "held", 20, ttl).await;

    let mut calls = JoinSet::new();
    let load = async {
        let mut ticks = interval(Duration::from_millis(10));
        for _ in 0..seconds * 100 {
            ticks.tick().await;
            for _ in 0..5 * scale() {
                calls.spawn(locks.lock(calls.len().to_string()).run(|_| async {}));
            }
        }
    };
    tokio::join!(load, stall(&site, Duration::from_secs(seconds)));
    let thawed = Instant::now();

    calls.join_all().await;
    for holder in &holders {
        let settled = async || !holder.is_held() || holder.lease().remaining() > ttl * 2 / 3;
        eventually("it is renewed or lost", settled).await;
    }
    eventually("the clean-up ends", async || {
        let late = thawed.elapsed() > Duration::from_secs(15);
        let (commands, ()) = tokio::join!(
            commands_during(&site, Duration::from_secs(1)),
            keep(&holders, Duration::from_secs(1))
        );
        let left = site.admin.keys().await.len() - holders.len();
        let quiet = commands < 200 && left == 0;
        assert!(quiet || !late, "still {commands} commands a second, and {left} keys left");
        quiet
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_were_never_sent_are_not_cleaned_up() {
    let site = Site::start().await;
    site.proxy.go_silent();
    let backend = RedisBackend::builder(with_grace(&site.distant_url())).connect_lazy().unwrap();
    let (locks, count) = (LockManager::new(backend), 500 * scale());
    let calls = join_all((0..count).map(|n| locks.lock(n.to_string()).acquire())).await;
    assert!(calls.iter().all(Result::is_err));

    site.admin.run("CONFIG RESETSTAT").await;
    site.proxy.heal();
    site.proxy.cut();
    // A clean-up would use the connection that renews this lock.
    keep(&hold(&locks, "held", 1, SHORT).await, SHORT).await;
    let commands = site.admin.figure("total_commands_processed:").await;
    assert!(commands < count as u64 / 2, "{commands} commands after {count} unsent calls");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loss_names_the_last_renewal_error() {
    let site = Site::start().await;
    let holder = Occupant::enter(site.distant().await.lock("k").ttl(SHORT)).await;
    site.admin.run("CONFIG SET min-replicas-to-write 1").await;
    let (loss, refusal) = tokio::join!(holder.loss(), site.near.lock("other").acquire());
    assert!(cause(refusal).contains("NOREPLICAS"));
    assert!(loss.is_lost() && loss.to_string().contains("NOREPLICAS"), "{loss}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_server_renews_readers_and_permit_holders() {
    let site = Site::start().await;
    let locks = site.distant().await;
    let each = 3 * scale();
    let mut requests = vec![locks.lock("lone reader").shared(), locks.lock("lone").permits(2)];
    requests.extend(vec![locks.lock("readers").shared(); each]);
    requests.extend(vec![locks.lock("permits").permits(each as u32); each]);
    let guards = join_all(requests.into_iter().map(|request| request.ttl(SHORT).acquire())).await;
    let guards: Vec<_> = guards.into_iter().map(Result::unwrap).collect();

    site.admin.run("CONFIG SET maxmemory 1").await;
    assert!(cause(site.near.lock("new").acquire().await).contains("OOM"));
    keep(&guards, SHORT * 2).await;
    for guard in guards {
        guard.release().await.unwrap();
    }
    site.admin.until_empty().await;
}

/// Requires that locks at `url` are granted and renewed while a new replica loads its snapshot.
async fn ignores_a_loading_replica(site: &Site, url: String) {
    let connect = async || LockManager::new(RedisBackend::connect(&url).await.unwrap());
    let locks = connect().await;
    let holders = hold(&locks, "held", 5 * scale(), SHORT).await;

    // At 30 ms for each key, it loads for longer than the test lasts.
    let filler: String = (0..3000).map(|n| format!(" filler:{n} {n}")).collect();
    site.admin.run(&format!("MSET{filler}")).await;
    let slow = ["--key-load-delay", "30000", "--loading-process-events-interval-bytes", "1024"];
    let replica = RedisServer::builder().local().args(slow).start().await.unwrap();
    let mut connection = replica.connection().await.unwrap();
    connection.set_response_timeout(DEFAULT_TTL);
    let follower = Admin(connection);
    follower.run(&format!("REPLICAOF 127.0.0.1 {}", site.server.address().port())).await;
    eventually("it loads", async || follower.figure("\nloading:").await == 1).await;

    let grants = async {
        for _ in 0..6 {
            for locks in [&locks, &connect().await] {
                locks.lock("new").run(|_| sleep(SHORT / 6)).await.unwrap();
            }
        }
    };
    tokio::join!(grants, keep(&holders, SHORT * 2));
    assert_eq!(site.admin.figure("connected_slaves:").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_loading_its_snapshot_is_not_waited_for() {
    let site = Site::start().await;
    ignores_a_loading_replica(&site, with_grace(&site.server.url())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loading_replica_is_not_waited_for_without_graces_either() {
    let site = Site::start().await;
    ignores_a_loading_replica(&site, site.server.url()).await;
}
