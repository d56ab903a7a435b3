//! Calls that take several keys at once.

use std::pin::pin;
use std::time::Duration;

use lock_core::{LockBackend, LockError};
use lock_testkit::{Call, Fault};
use tokio::time::{Instant, sleep};

use crate::probe::{Probe, ms, secs, stays_pending};

#[tokio::test(start_paused = true)]
async fn one_wait_covers_all_the_keys() {
    let (probe, locks) = Probe::start();
    let (first, _second) = (probe.store.hold("a").await, probe.store.hold("b").await);
    let began = Instant::now();
    let mut call = pin!(locks.lock_all(["a", "b"]).wait(secs(10)).acquire());
    stays_pending(call.as_mut(), secs(7)).await;
    drop(first);
    let error = call.await.unwrap_err();
    assert!(error.is_busy() && error.key() == Some("b"));
    assert_eq!(began.elapsed(), secs(10));
    assert!(!probe.store.is_locked("a"));
}

#[tokio::test(start_paused = true)]
async fn the_loss_of_one_key_is_the_loss_of_all() {
    let (probe, locks) = Probe::start();
    let body = |_| async {
        probe.store.lose("b");
        sleep(secs(1)).await;
    };
    let error = locks.lock_all(["a", "b", "c"]).run(body).await.unwrap_err();
    assert!(matches!(&error, LockError::Lost { key, finished: false, .. } if key == "b"));
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_thousand_keys_take_one_round_trip_and_are_all_renewed() {
    let (probe, locks) = Probe::start();
    probe.store.lag(ms(10));
    let keys: Vec<String> = (0..1000).map(|n| n.to_string()).collect();
    let began = Instant::now();
    let guard = locks.lock_all(&keys).acquire().await.unwrap();
    assert!(began.elapsed() < ms(20));
    sleep(secs(45)).await;
    assert!(keys.iter().all(|key| guard.fence_of(key).is_some() && probe.store.is_locked(key)));
    assert_eq!(guard.fence_of("other"), None);
    guard.release().await.unwrap();
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn duplicates_count_once_and_no_keys_just_run() {
    let (probe, locks) = Probe::start();
    locks.lock_all(vec!["a"; 2000]).run(|_| async {}).await.unwrap();
    assert!(locks.lock_all([""; 0]).run(|lease| async move { lease.is_held() }).await.unwrap());
    assert_eq!(probe.count(Call::Acquire), 1);
}

#[tokio::test(start_paused = true)]
async fn an_early_key_is_kept_through_a_long_wait_and_a_later_one_is_not() {
    for renew in [true, false] {
        let (probe, locks) = Probe::start();
        let rival = probe.store.hold("b").await;
        let mut call =
            pin!(locks.lock_all(["a", "b", "c"]).renew(renew).wait(Duration::MAX).acquire());
        stays_pending(call.as_mut(), secs(105)).await;
        assert!(probe.store.is_locked("a") && !probe.store.is_locked("c"));
        drop(rival);
        let guard = call.await.unwrap();
        assert_eq!(guard.fence_of("a"), Some(2), "taken twice");
        assert!(
            renew || guard.lease().remaining() > secs(29),
            "a fixed lease starts with its body"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_early_key_lost_during_the_wait_is_taken_again() {
    let (probe, locks) = Probe::start();
    let rival = probe.store.hold("b").await;
    let mut call = pin!(locks.lock_all(["a", "b"]).acquire());
    stays_pending(call.as_mut(), secs(1)).await;
    probe.store.lose("a");
    let thief = probe.store.hold("a").await;
    sleep(ms(1)).await;
    drop(rival);
    stays_pending(call.as_mut(), secs(5)).await;
    drop(thief);
    assert!(call.await.unwrap().is_held());
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_nobody_polls_does_not_keep_its_early_keys() {
    let (probe, locks) = Probe::start();
    let rival = probe.store.hold("b").await;
    let mut call = pin!(locks.lock_all(["a", "b"]).wait(Duration::MAX).acquire());
    stays_pending(call.as_mut(), secs(1)).await;
    sleep(secs(45)).await;
    assert!(!probe.store.is_locked("a"));
    drop(rival);
    let _guard = call.await.unwrap();
    assert_eq!(probe.store.inspect("a").await.unwrap().holders.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_that_cannot_be_topped_up_fails_within_the_store_timeout() {
    let (probe, locks) = Probe::start();
    probe.store.inject(Call::Renew, Fault::Hang);
    let began = Instant::now();
    let result = locks.lock_all(["a", "b"]).renew(false).ttl(secs(3600)).acquire().await;
    assert!(matches!(result, Err(LockError::Backend { .. })));
    assert!(began.elapsed() < secs(6) && probe.store.is_idle());
}
