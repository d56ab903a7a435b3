//! Waiting in the queue, with notices that come on time, late or never.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use lock_core::{LockBackend, LockError};
use lock_testkit::{Call, Fault};
use tokio::time::{Instant, sleep};

use crate::probe::{Mishap, Probe, ms, secs, stays_pending};

#[tokio::test(start_paused = true)]
async fn a_hand_off_needs_no_round_trip_and_counts_from_the_last_request() {
    let (probe, locks) = Probe::start();
    let rival = probe.store.hold("k").await;
    let mut call = pin!(locks.lock("k").acquire());
    stays_pending(call.as_mut(), ms(500)).await;
    drop(rival);
    let guard = call.now_or_never().unwrap().unwrap();
    assert_eq!(probe.count(Call::Acquire), 1);
    assert_eq!(guard.lease().remaining(), ms(30_000 - 400 - 500));
    probe.store.hang();
    sleep(secs(29)).await;
    assert!(guard.is_held() && probe.store.is_locked("k"));
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_its_place_cannot_stand_in_for_is_confirmed_first() {
    let (probe, locks) = Probe::start();
    let cases = [
        (locks.lock("short").ttl(secs(1)), "short", secs(1)),
        (locks.lock("fixed").renew(false), "fixed", secs(30)),
        (locks.lock("cron").min_hold(secs(60)).wait(secs(5)), "cron", secs(60)),
    ];
    for (request, key, lease) in cases {
        let rival = probe.store.hold(key).await;
        let mut call = pin!(request.acquire());
        stays_pending(call.as_mut(), ms(500)).await;
        drop(rival);
        let _guard = call.await.unwrap();
        assert_eq!(probe.store.inspect(key).await.unwrap().holders[0].time_left, Some(lease));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_notice_costs_at_most_a_second() {
    for observe in [false, true] {
        let (probe, locks) = Probe::start_deaf();
        let rival = probe.store.hold("k").await;
        let request = locks.lock("k");
        let mut call = pin!(async {
            if observe { request.wait_free().await } else { request.run(|_| async {}).await }
        });
        stays_pending(call.as_mut(), ms(10)).await;
        drop(rival);
        // An observer has had its turn even if the key is taken again before it looks.
        let _next = if observe { Some(probe.store.hold("k").await) } else { None };
        let freed = Instant::now();
        call.await.unwrap();
        assert!(freed.elapsed() <= secs(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_or_stale_notice_makes_no_second_holder() {
    for requeued_first in [false, true] {
        let (probe, locks) = Probe::start_deaf();
        let rival = probe.store.hold("k").await;
        let mut call = pin!(locks.lock("k").ttl(secs(2)).acquire());
        stays_pending(call.as_mut(), ms(10)).await;
        drop(rival);
        let notice = probe.handoff().await;
        let next = probe.store.hold("k").await;
        if requeued_first {
            stays_pending(call.as_mut(), ms(10)).await;
        }
        probe.notices.hand_off_in_full(notice);
        stays_pending(call.as_mut(), secs(5)).await;
        drop(next);
        assert!(call.await.unwrap().fence() > notice.fence);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_nobody_polls_does_not_keep_the_lock() {
    let (probe, locks) = Probe::start();
    let rival = probe.store.hold("k").await;
    let mut call = pin!(locks.lock("k").wait(Duration::MAX).acquire());
    stays_pending(call.as_mut(), ms(10)).await;
    sleep(secs(2)).await;
    drop(rival);
    sleep(secs(4)).await;
    assert!(probe.store.is_idle());
    let _guard = call.await.unwrap();
    assert!(probe.store.is_locked("k"));
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_on_time_after_a_handful_of_calls() {
    for (wait, calls) in [(Duration::ZERO, 1), (secs(5), 6)] {
        let (probe, locks) = Probe::start();
        let _rival = probe.store.hold("k").await;
        let began = Instant::now();
        assert!(locks.lock("k").wait(wait).acquire().await.unwrap_err().is_busy());
        assert_eq!((began.elapsed(), probe.count(Call::Acquire)), (wait, calls));
        assert!(probe.store.inspect("k").await.unwrap().waiters.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_store_is_a_backend_error_in_bounded_time_and_never_busy() {
    for fault in [Fault::Fail, Fault::Hang, Fault::LoseReply, Fault::Lag(secs(9))] {
        for wait in [Duration::ZERO, Duration::MAX] {
            let (probe, locks) = Probe::start();
            let _rival = probe.store.hold("k").await;
            probe.store.inject(Call::Acquire, fault);
            let began = Instant::now();
            let error = locks.lock("k").wait(wait).acquire().await.unwrap_err();
            assert!(matches!(error, LockError::Backend { .. }));
            assert!(began.elapsed() <= ms(5300) && probe.count(Call::Acquire) < 40, "{fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_a_lost_reply_does_not_wait_on_itself() {
    let (probe, locks) = Probe::start();
    probe.store.inject(Call::Acquire, Fault::LoseReply);
    let mut call = pin!(locks.lock("k").try_acquire());
    stays_pending(call.as_mut(), ms(100)).await;
    probe.store.heal();
    assert_eq!(call.await.unwrap().unwrap().fence(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_store_too_slow_for_the_ttl_is_an_error() {
    let (probe, locks) = Probe::start();
    probe.store.lag(ms(200));
    let result = locks.lock("k").ttl(ms(100)).run(|_| async { panic!("ran") }).await;
    assert!(result.unwrap_err().to_string().contains("too slow"));
}

#[tokio::test(start_paused = true)]
async fn a_grant_revoked_before_its_caller_heard_of_it_is_given_back() {
    // The answer is late, or it never comes.
    for delay in [secs(2), secs(9)] {
        for wait in [Duration::ZERO, secs(20)] {
            let (probe, locks) = Probe::start();
            probe.next(Call::Acquire, Mishap::AnswersAfter(delay));
            let mut call = pin!(locks.lock("k").wait(wait).run(|_| sleep(secs(10))));
            stays_pending(call.as_mut(), ms(1)).await;
            assert_eq!(probe.store.manager().force_release("k").await.unwrap(), 1);
            assert_eq!(call.await.is_ok(), !wait.is_zero(), "{delay:?} {wait:?}");
            assert!(probe.store.is_idle(), "{delay:?} {wait:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_real_time_store_in_a_paused_test_names_the_mistake() {
    let store = lock_testkit::MemoryBackend::new();
    let _rival = store.hold("k").await;
    let error = store.manager().lock("k").acquire().await.unwrap_err();
    assert!(error.to_string().contains("virtual_time()"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_last_hurried_attempt_does_not_hide_the_cause() {
    let (probe, locks) = Probe::start();
    probe.store.inject(Call::Acquire, Fault::LoseReply);
    let mut call = pin!(locks.lock("k").acquire());
    stays_pending(call.as_mut(), ms(3000)).await;
    probe.store.hang();
    let error = call.await.unwrap_err();
    assert!(error.to_string().contains("lose its reply"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_hand_off_that_is_revoked_unheard_is_given_back() {
    let (probe, locks) = Probe::start_deaf();
    let rival = probe.store.hold("k").await;
    let mut call = pin!(locks.lock("k").wait(secs(5)).acquire());
    stays_pending(call.as_mut(), ms(10)).await;
    drop(rival);
    assert_eq!(probe.store.manager().force_release("k").await.unwrap(), 1);
    assert!(call.await.unwrap().is_held());
}
