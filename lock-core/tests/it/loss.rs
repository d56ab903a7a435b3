//! A body is stopped before its lease lapses, and a loss is never hidden.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;

use lock_core::LossReason::{Expired, Gone, MaxHold, Released, Revoked};
use lock_core::{Lease, LockBackend, OnLost};
use lock_testkit::{Call, Fault, MemoryBackend};
use tokio::time::{Instant, sleep};

use crate::probe::{Mishap, OnDrop, Probe, lost, ms, secs, stays_pending};

#[tokio::test(start_paused = true)]
async fn a_cut_off_body_is_dropped_while_the_store_still_has_its_lease() {
    for fault in [Fault::Fail, Fault::Hang] {
        for ttl in [ms(50), secs(30)] {
            let (probe, locks) = Probe::start();
            let still_locked = Cell::new(false);
            let body = |_| async {
                let _witness = OnDrop(|| still_locked.set(probe.store.is_locked("k")));
                probe.store.inject(Call::Renew, fault);
                probe.store.inject(Call::Release, fault);
                sleep(ttl * 2).await;
            };
            let began = Instant::now();
            assert_eq!(lost(locks.lock("k").ttl(ttl).run(body).await), (Expired, false));
            assert!(still_locked.get() && began.elapsed() < ttl, "{fault:?} {ttl:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_panics_cannot_keep_a_body_running() {
    let (probe, locks) = Probe::start();
    probe.next(Call::Renew, Mishap::Panics);
    let began = Instant::now();
    assert_eq!(lost(locks.lock("k").run(|_| sleep(secs(31))).await), (Expired, false));
    assert!(began.elapsed() < secs(30));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_key_is_noticed_within_one_renewal_and_not_recreated() {
    let (probe, locks) = Probe::start_deaf();
    let body = |_| async {
        probe.store.lose("k");
        sleep(ms(10_010)).await;
    };
    assert_eq!(lost(locks.lock("k").run(body).await), (Gone, false));
    assert_eq!(probe.store.locked_keys(), ["k"]);
}

#[tokio::test(start_paused = true)]
async fn a_loss_that_only_the_release_finds_is_reported() {
    let (probe, locks) = Probe::start_deaf();
    let result = locks.lock("k").run(|_| async { probe.store.lose("k") }).await;
    assert_eq!(lost(result), (Gone, true));
}

#[tokio::test(start_paused = true)]
async fn finish_lets_the_body_end_and_shows_the_loss() {
    let (probe, locks) = Probe::start();
    let body = |lease: Lease| {
        probe.store.lose("k");
        async move {
            sleep(secs(100)).await;
            lease.loss()
        }
    };
    let request = locks.lock("k").on_lost(OnLost::Finish);
    assert_eq!(request.clone().run(body).await.unwrap(), Some(Gone));
    let outcome = request.run_outcome(body).await.unwrap();
    assert_eq!((outcome.value, outcome.loss), (Some(Gone), Some(Gone)));
    assert_eq!(lost(locks.lock("k").run_outcome(body).await), (Gone, false));
    assert_eq!(locks.lock("k").run_outcome(|_| async {}).await.unwrap().loss, None);
}

#[tokio::test(start_paused = true)]
async fn a_guard_and_its_lease_see_how_it_ended() {
    let store = MemoryBackend::virtual_time();
    let locks = store.manager();
    let guard = locks.lock("k").acquire().await.unwrap();
    let lease = guard.lease();
    guard.release().await.unwrap();
    assert_eq!(lease.lost().await, Released);

    let guard = locks.lock("k").acquire().await.unwrap();
    locks.force_release("k").await.unwrap();
    assert_eq!(guard.lost().await, Revoked);
    assert!(!guard.is_held() && guard.lease().remaining().is_zero());
    assert_eq!(lost(guard.release().await), (Revoked, true));
    assert!(store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn max_hold_stops_a_hung_body_and_frees_the_key() {
    let (probe, locks) = Probe::start();
    let began = Instant::now();
    let result = locks.lock("k").max_hold(secs(100)).run(|_| sleep(secs(200))).await;
    assert_eq!(lost(result), (MaxHold, false));
    assert!((secs(100)..ms(100_005)).contains(&began.elapsed()));
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn max_hold_does_not_release_under_a_body_that_is_not_yet_dropped() {
    let (probe, locks) = Probe::start();
    let mut call = pin!(locks.lock("k").max_hold(secs(1)).run(|_| pending::<()>()));
    stays_pending(call.as_mut(), ms(1)).await;
    sleep(secs(20)).await;
    assert!(probe.store.is_locked("k"));
    sleep(secs(11)).await;
    assert!(probe.store.is_idle(), "renewed past max_hold");
}

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_is_never_extended_even_when_doubted() {
    let (probe, locks) = Probe::start();
    let guard = locks.lock("k").renew(false).acquire().await.unwrap();
    sleep(secs(20)).await;
    assert_eq!(probe.count(Call::Renew), 0);
    probe.notices.doubt_leases();
    sleep(secs(1)).await;
    assert_eq!(probe.count(Call::Renew), 1);
    assert_eq!(probe.store.inspect("k").await.unwrap().holders[0].time_left, Some(secs(9)));
    assert_eq!(guard.lost().await, Expired);
    assert!(probe.store.is_locked("k"));
}

#[tokio::test(start_paused = true)]
async fn a_body_is_not_polled_again_after_its_lease_has_lapsed() {
    let (probe, locks) = Probe::start();
    let polls = Cell::new(0);
    let body = |_| {
        poll_fn(|_| {
            polls.set(polls.get() + 1);
            Poll::<()>::Pending
        })
    };
    let mut call = pin!(locks.lock("k").run(body));
    stays_pending(call.as_mut(), ms(1)).await;
    let before = polls.get();
    probe.store.fail();
    sleep(secs(31)).await;
    assert_eq!(lost(call.await), (Expired, false));
    assert_eq!(polls.get(), before);
}

/// On real time, since virtual time cannot pass during a poll.
#[tokio::test]
async fn a_poll_that_outlasts_the_lease_never_gives_a_plain_ok() {
    let request = MemoryBackend::new().manager().lock("k").ttl(secs(1)).renew(false);
    let overrun = |lease: Lease| async move { std::thread::sleep(lease.remaining()) };
    assert_eq!(lost(request.clone().run(overrun).await), (Expired, true));
    assert_eq!(request.run_outcome(overrun).await.unwrap().loss, Some(Expired));
}

#[tokio::test(start_paused = true)]
async fn a_body_never_starts_on_a_grant_that_lapsed_on_its_way() {
    let (probe, locks) = Probe::start();
    probe.next(Call::Acquire, Mishap::AnswersAfter(secs(2)));
    let mut call = pin!(locks.lock("k").ttl(secs(1)).run(|lease| async move { lease.fence() }));
    stays_pending(call.as_mut(), ms(1)).await;
    let rival = probe.store.hold("k").await;
    stays_pending(call.as_mut(), secs(10)).await;
    drop(rival);
    assert!(call.await.unwrap() > 2);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_finishes_before_it_hears_of_a_forced_release_keeps_its_value() {
    let locks = MemoryBackend::virtual_time().manager();
    let body = |_| async { locks.force_release("k").await.unwrap() };
    assert_eq!(locks.lock("k").run(body).await.unwrap(), 1);
    let guard = locks.lock("k").acquire().await.unwrap();
    locks.force_release("k").await.unwrap();
    guard.release().await.unwrap();
}

/// On real time, since the watchdog must hear of it during the body's last poll.
#[tokio::test]
async fn so_does_one_that_hears_too_late_to_be_stopped_unless_its_lease_broke() {
    let store = MemoryBackend::new();
    let (locks, notices) = (store.manager(), store.notices().unwrap());
    for insist in [false, true] {
        let body = async |lease: Lease| {
            locks.force_release("k").await.unwrap();
            notices.doubt_leases();
            while lease.is_held() {
                std::thread::yield_now();
            }
            if insist {
                locks.force_release_now("k").await.unwrap();
            }
        };
        assert_eq!(locks.lock("k").run(body).await.is_err(), insist);
    }
}

#[tokio::test]
async fn the_memory_backends_tokens_rise_from_one_store_to_the_next() {
    let fence = async || MemoryBackend::new().manager().lock("k").acquire().await.unwrap().fence();
    let first = fence().await;
    assert!(fence().await > first && first < 1 << 53);
}
