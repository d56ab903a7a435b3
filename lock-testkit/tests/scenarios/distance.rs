//! A client that is far from its store.

use futures_util::future::join_all;
use lock_core::LockManager;
use std::time::Duration;

use super::steps::*;
use crate::distance::Site;

#[tokio::test(flavor = "multi_thread")]
async fn a_fresh_manager_keeps_a_short_lease_at_a_distance() {
    let site = Site::start().await;
    set_round_trip(&site.proxy, 150);
    let ttl = Duration::from_secs(1);
    let holders = (0..5 * scale()).map(async |n| {
        let guards = hold(&site.distant().await, &format!("{n}:"), 1, ttl).await;
        keep(&guards, ttl * 3).await;
    });
    join_all(holders).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_attempt_at_many_free_keys_takes_a_handful_of_requests() {
    let site = Site::start().await;
    let locks = site.distant().await;
    let keys = || (0..(200 * scale()).min(1000)).map(|n| n.to_string());
    set_round_trip(&site.proxy, 20);
    // Opens the connections, whose handshakes would count.
    locks.lock_all(keys()).run(|_| async {}).await.unwrap();

    let before = site.proxy.stats().requests_received;
    let guard = locks.lock_all(keys()).try_acquire().await.unwrap();
    let requests = (site.proxy.stats().requests_received - before) / Site::WRITES_PER_REQUEST;
    assert!(guard.is_some());
    assert!(requests <= 20, "{requests} requests");
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_attempts_at_overlapping_keys_exactly_one_succeeds() {
    let site = Site::start().await;
    let (a, b) = tokio::join!(site.distant(), site.distant());
    set_round_trip(&site.proxy, 2);
    // The second caller's first key, and its step: the same keys, half, every other, and one.
    let overlaps = [(0, 1), (100, 1), (0, 2), (199, 1)];
    for (round, (first, step)) in overlaps.into_iter().cycle().take(8 * scale()).enumerate() {
        let attempt = |locks: &LockManager, first: usize, step: usize| {
            let keys = (first..).step_by(step).take(200).map(|n| format!("{round}:{n:03}"));
            tokio::spawn(locks.lock_all(keys).try_acquire())
        };
        let attempts = join_all([attempt(&a, 0, 1), attempt(&b, first, step)]).await;
        let guards = attempts.into_iter().filter_map(|attempt| attempt.unwrap().unwrap());
        assert_eq!(guards.count(), 1, "in round {round}");
    }
}
