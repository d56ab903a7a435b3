//! Three members, some of which fail.

use std::time::Duration;

use lock_core::{LockManager, LossReason};
use lock_testkit::EtcdCluster;

use crate::scenarios::steps::keep;
use crate::setup::{LONG, manager, until_waiting};

async fn three() -> EtcdCluster {
    EtcdCluster::builder().members(3).start().await.unwrap()
}

/// A client that starts out on the leader, since only that is in reach when it first connects.
async fn on_leader(
    cluster: &EtcdCluster,
    leader: usize,
) -> (LockManager, Vec<lock_testkit::Proxy>) {
    let proxies: Vec<_> = cluster
        .members()
        .iter()
        .map(|it| lock_testkit::Proxy::start(it.address()).unwrap())
        .collect();
    proxies.iter().for_each(lock_testkit::Proxy::refuse);
    proxies[leader].heal();
    let locks = manager(cluster.url_via(proxies.iter().map(|it| it.address()))).await;
    locks.lock("connects the watchdog").run(|_| async {}).await.unwrap();
    proxies.iter().for_each(lock_testkit::Proxy::heal);
    (locks, proxies)
}

async fn a_holder_and_a_waiter_outlast(fault: impl AsyncFnOnce(&EtcdCluster, usize)) {
    const TTL: Duration = Duration::from_secs(9);
    let cluster = three().await;
    let leader = cluster.leader().await.unwrap();
    let (locks, _proxies) = on_leader(&cluster, leader).await;
    let holder = [locks.lock("k").ttl(TTL).acquire().await.unwrap()];
    // `lead` sits out an election that takes longer than a call would.
    let waiter = tokio::spawn(locks.lock("k").lead(async |lease| lease.fence()));
    until_waiting(&locks, "k", 1).await;

    tokio::join!(fault(&cluster, leader), keep(&holder, TTL));
    assert!(!waiter.is_finished());
    let ([holder], fence) = (holder, waiter);
    let last = holder.fence();
    holder.release().await.unwrap();
    assert!(fence.await.unwrap().unwrap() > last);
}

#[tokio::test]
async fn locks_outlast_a_crash_of_the_leader() {
    a_holder_and_a_waiter_outlast(async |cluster, leader| cluster.members()[leader].kill()).await;
}

#[tokio::test]
async fn locks_outlast_a_frozen_leader() {
    let freeze = async |cluster: &EtcdCluster, at: usize| cluster.members()[at].freeze().unwrap();
    a_holder_and_a_waiter_outlast(freeze).await;
}

#[tokio::test]
async fn locks_outlast_a_leader_that_is_cut_off() {
    a_holder_and_a_waiter_outlast(async |cluster, leader| cluster.cut_off(leader)).await;
}

#[tokio::test]
async fn a_holder_that_reaches_only_a_minority_stops_before_the_next_enters() {
    let cluster = three().await;
    let leader = cluster.leader().await.unwrap();
    let stranded = manager(cluster.url_via([cluster.members()[leader].address()])).await;
    let holder = stranded.lock("k").ttl(Duration::from_secs(2)).acquire().await.unwrap();
    cluster.cut_off(leader);
    lock_testkit::eventually("another leads", async || cluster.leader().await.unwrap() != leader)
        .await;

    let next = manager(cluster.url()).await.lock("k").wait(LONG).acquire().await.unwrap();
    assert_eq!(holder.lease().loss(), Some(LossReason::Expired));
    assert!(next.fence() > holder.fence());
    assert!(stranded.check().await.unwrap_err().to_string().contains("no leader"));

    cluster.rejoin();
    lock_testkit::eventually("it is back", async || stranded.check().await.is_ok()).await;
    assert!(stranded.lock("k").try_acquire().await.unwrap().is_none());
}
