//! A key that stays taken after its call has returned.

use std::cell::Cell;

use futures_util::future::join_all;
use lock_core::LockBackend;
use lock_testkit::{Call, MemoryBackend};
use tokio::time::{Instant, sleep, timeout};

use crate::probe::{Mishap, Probe, ms, secs};

#[tokio::test(start_paused = true)]
async fn three_replicas_a_second_apart_run_a_cron_job_once() {
    let (store, runs) = (&MemoryBackend::virtual_time(), &Cell::new(0));
    let replicas = (0..3).map(|replica| async move {
        let locks = store.manager();
        sleep(secs(replica)).await;
        for _ in 0..4 {
            let fired = Instant::now();
            let job = locks.lock("report").min_hold(secs(20));
            let result = job.run(|_| async { runs.set(runs.get() + 1) }).await;
            assert_eq!(result.is_err_and(|error| error.is_busy()), replica > 0);
            assert!(fired.elapsed().is_zero());
            sleep(secs(60)).await;
        }
    });
    join_all(replicas).await;
    assert_eq!(runs.get(), 4);
}

#[tokio::test(start_paused = true)]
async fn it_counts_from_the_grant_however_the_body_ends() {
    for (ttl, cancelled) in [(secs(1), false), (secs(1), true), (secs(60), false)] {
        let (probe, locks) = Probe::start();
        let began = Instant::now();
        let call = locks.lock("k").ttl(ttl).min_hold(secs(20)).run(|_| sleep(secs(5)));
        assert_eq!(timeout(secs(if cancelled { 4 } else { 6 }), call).await.is_err(), cancelled);
        drop(probe.store.hold("k").await);
        assert!((secs(20)..ms(20_010)).contains(&began.elapsed()), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn it_adds_nothing_to_a_longer_body() {
    let (probe, locks) = Probe::start();
    locks.lock("k").min_hold(secs(20)).run(|_| sleep(secs(21))).await.unwrap();
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn it_is_void_if_the_body_never_started() {
    let (probe, locks) = Probe::start();
    probe.next(Call::Acquire, Mishap::AnswersAfter(ms(100)));
    assert!(timeout(ms(50), locks.lock("a").min_hold(secs(60)).acquire()).await.is_err());
    sleep(ms(1)).await;
    assert!(probe.store.is_idle());

    let _rival = probe.store.hold("b").await;
    assert!(locks.lock_all(["a", "b"]).min_hold(secs(60)).acquire().await.unwrap_err().is_busy());
    assert_eq!(probe.store.locked_keys(), ["a", "a"]);
    assert!(!probe.store.is_locked("a"));
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_forgets_keys_that_ended_by_expiry() {
    let (probe, locks) = Probe::start();
    for n in 0..1000 {
        locks.lock(n.to_string()).min_hold(secs(1)).run(|_| async {}).await.unwrap();
        sleep(secs(1)).await;
    }
    assert!(probe.store.keys("").await.unwrap().len() < 100);
}
