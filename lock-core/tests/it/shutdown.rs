//! Shutting a manager down.

use std::pin::pin;

use lock_core::{LockBackend, LockError};
use lock_testkit::{Call, Fault};
use tokio::time::{Instant, sleep, timeout};

use crate::probe::{Probe, ms, secs, stays_pending};

#[tokio::test(start_paused = true)]
async fn it_ends_waits_and_refuses_new_calls() {
    let (probe, locks) = Probe::start();
    let _rival = probe.store.hold("b").await;
    let waits = [
        tokio::spawn(locks.lock("b").run(|_| async {})),
        tokio::spawn(locks.lock_all(["a", "b"]).run(|_| async {})),
        tokio::spawn(locks.lock("b").wait_free()),
    ];
    sleep(ms(10)).await;
    timeout(ms(1), locks.shutdown()).await.unwrap();
    assert!(probe.store.inspect("b").await.unwrap().waiters.is_empty());
    assert!(!probe.store.is_locked("a"));
    for wait in waits {
        assert!(matches!(wait.await.unwrap(), Err(LockError::ShuttingDown { .. })));
    }
    assert!(matches!(locks.lock("c").try_acquire().await, Err(LockError::ShuttingDown { .. })));
}

#[tokio::test(start_paused = true)]
async fn holders_finish_with_their_renewals_and_nested_calls() {
    let (probe, locks) = Probe::start();
    let rival = probe.store.hold("b").await;
    let holder = locks.lock("a").run(|_| async {
        sleep(secs(100)).await;
        let mut nested = pin!(locks.lock_all(["a", "b"]).run(|_| async { 7 }));
        stays_pending(nested.as_mut(), secs(2)).await;
        drop(rival);
        nested.await
    });
    let shutdown = async {
        locks.shutdown().await;
        probe.store.is_idle()
    };
    let (result, idle) = tokio::join!(biased; holder, shutdown);
    assert!(result.unwrap().unwrap() == 7 && idle);
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_guards_and_flushes_their_releases() {
    let (probe, locks) = Probe::start();
    let guard = locks.lock("k").acquire().await.unwrap();
    let mut shutdown = pin!(locks.shutdown());
    stays_pending(shutdown.as_mut(), secs(100)).await;
    probe.store.lag(secs(1));
    drop(guard);
    shutdown.await;
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_silent_store_does_not_hang_it() {
    let (probe, locks) = Probe::start();
    probe.store.inject(Call::Release, Fault::Hang);
    drop(locks.lock("k").acquire().await.unwrap());
    let began = Instant::now();
    locks.shutdown().await;
    assert!(began.elapsed() <= secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_shuts_down_does_not_wait_for_itself() {
    let (_, locks) = Probe::start();
    let call = locks.lock("a").run(|_| locks.lock_all(["a", "b"]).run(|_| locks.shutdown()));
    timeout(secs(1), call).await.unwrap().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn called_under_a_lent_lock_it_still_waits_for_the_other_holders() {
    let (_probe, locks) = Probe::start();
    let other = locks.lock("other").acquire().await.unwrap();
    let body = async |lease: lock_core::Lease| lease.scope(locks.shutdown()).await;
    let mut call = pin!(locks.lock("k").run(body));
    stays_pending(call.as_mut(), secs(2)).await;
    other.release().await.unwrap();
    call.await.unwrap().unwrap();
}
