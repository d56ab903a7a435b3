//! One run in each period.

use std::cell::Cell;

use futures_util::future::join_all;
use lock_core::{LockError, distributed_lock};
use lock_testkit::{Call, Fault};
use tokio::time::{sleep, timeout};

use crate::probe::{Probe, ms, secs};

#[distributed_lock(key = "cron", once_per = "1h", on_busy = Ok(false))]
async fn job(inside: &Cell<bool>, seconds: u64) -> Result<bool, LockError> {
    assert!(!inside.replace(true), "two runs at once");
    sleep(secs(seconds)).await;
    inside.set(false);
    Ok(true)
}

/// Returns within a second after a period has begun, with that period unused.
async fn start_of_a_period(locks: &lock_core::LockManager) {
    for _ in 0..2 {
        while locks.lock("clock").once_per(secs(3600)).run(|_| async {}).await.is_err() {
            sleep(secs(1)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unaligned_timers_make_one_run_in_each_period_and_never_two_at_once() {
    for (seconds, runs) in [(1, 6), (5000, 5)] {
        let ((_, locks), inside) = (Probe::start(), Cell::new(false));
        start_of_a_period(&locks).await;
        let began = tokio::time::Instant::now();
        let replica = async |phase: u64| {
            let mut runs = 0;
            for hour in 0..6 {
                let due = began + secs(hour * 3600 + phase);
                if tokio::time::Instant::now() <= due {
                    tokio::time::sleep_until(due).await;
                    runs += u32::from(job(&inside, seconds).await.unwrap());
                }
            }
            runs
        };
        let all: u32 = locks.scope(join_all([5, 1700, 3500].map(replica))).await.iter().sum();
        assert_eq!(all, runs, "runs of {seconds} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_body_never_started_does_not_use_up_the_period() {
    let (probe, locks) = Probe::start();
    start_of_a_period(&locks).await;
    let hourly = || locks.lock("cron").once_per(secs(3600));
    let rival = probe.store.hold("cron").await;
    assert_eq!(hourly().acquire().await.unwrap_err().key(), Some("cron"));
    assert!(timeout(ms(5), hourly().wait(secs(9)).acquire()).await.is_err());
    drop(rival);
    sleep(ms(1)).await;

    // One that started does, even if it cannot release.
    probe.store.inject(Call::Release, Fault::Fail);
    hourly().run(|_| async {}).await.unwrap();
    sleep(secs(600)).await;
    assert_eq!(hourly().acquire().await.unwrap_err().key(), Some("cron"));
    for invalid in [hourly().once_per(ms(0)), locks.lock_any(["a"]).once_per(secs(1))] {
        assert!(invalid.acquire().await.unwrap_err().to_string().contains("once_per"));
    }
}
