//! A call that is dropped, or panics, leaves nothing behind.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::mpsc;
use std::task::Poll;

use futures_util::FutureExt;
use lock_core::LockManager;
use lock_testkit::{Call, Fault, MemoryBackend};
use tokio::time::{sleep, timeout};

use crate::probe::{Mishap, OnDrop, Probe, ms, secs};

#[derive(Clone, Copy, Debug)]
struct Case {
    keys: &'static [&'static str],
    guard: bool,
    queued: bool,
    fault: Option<(Call, Fault)>,
}

fn cases() -> Vec<Case> {
    let mut faults = vec![None];
    for call in [Call::Acquire, Call::Renew, Call::Release] {
        let kinds = [Fault::Fail, Fault::LoseReply, Fault::Lag(ms(40)), Fault::Hang];
        faults.extend(kinds.map(|fault| Some((call, fault))));
    }
    let mut cases = Vec::new();
    for keys in [&["b"][..], &["a", "b", "c"]] {
        for (guard, queued) in [(false, false), (false, true), (true, false), (true, true)] {
            cases.extend(faults.iter().map(|&fault| Case { keys, guard, queued, fault }));
        }
    }
    cases
}

async fn call(locks: &LockManager, case: Case) {
    let request = locks.lock_all(case.keys.iter().copied()).ttl(secs(60));
    // Long enough for a renewal to be under way at the end.
    let work = || sleep(ms(20_010));
    if !case.guard {
        let _ = request.run(|_| work()).await;
    } else if let Ok(guard) = request.acquire().await {
        work().await;
        let _ = guard.release().await;
    }
}

/// Drops the call at its `stop`th await point, either as it gets there or as it is woken from
/// there. Says whether it finished first.
async fn cancel(case: Case, stop: usize, once_woken: bool) -> bool {
    let (probe, locks) = Probe::start();
    if let Some((call, fault)) = case.fault {
        probe.store.inject(call, fault);
    }
    let rival = if case.queued { Some(probe.store.hold("b").await) } else { None };
    let rival_left = tokio::spawn(sleep(ms(1500)).map(|()| drop(rival)));
    let finished = {
        let mut call = pin!(call(&locks, case));
        let mut polls = 0;
        poll_fn(|context| {
            polls += 1;
            if polls > stop {
                return Poll::Ready(false);
            }
            match call.as_mut().poll(context) {
                Poll::Pending if polls == stop && !once_woken => Poll::Ready(false),
                poll => poll.map(|()| true),
            }
        })
        .await
    };
    let context = format!("{case:?}, await point {stop}, once woken: {once_woken}");
    let renewals = probe.count(Call::Renew);
    sleep(ms(10)).await;
    probe.store.heal();
    // Less than a place lasts, so that expiry cannot stand in for the clean-up.
    sleep(ms(1600)).await;
    rival_left.await.unwrap();
    assert!(probe.store.is_idle(), "something is left: {context}");
    sleep(secs(120)).await;
    assert_eq!(probe.count(Call::Renew), renewals, "still renewed: {context}");
    assert!(timeout(ms(1), locks.shutdown()).await.is_ok(), "still counted: {context}");
    finished
}

#[tokio::test(start_paused = true)]
async fn a_call_dropped_at_any_await_point_leaves_nothing() {
    for case in cases() {
        for once_woken in [false, true] {
            let mut stop = 1;
            while !cancel(case, stop, once_woken).await {
                stop += 1;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_acquire_that_arrives_after_its_clean_up_is_released() {
    for delay in [ms(10), ms(300), secs(2), secs(5)] {
        let (probe, locks) = Probe::start();
        probe.next(Call::Acquire, Mishap::Straggles(delay));
        assert!(timeout(ms(1), locks.lock("k").run(|_| async { panic!("ran") })).await.is_err());
        sleep(delay * 4 + ms(25)).await;
        assert_eq!(probe.store.locked_keys(), ["k"], "{delay:?}");
        assert!(probe.store.is_idle(), "{delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_acquire_that_arrives_after_its_successful_retry_has_finished_is_released() {
    let (probe, locks) = Probe::start();
    probe.next(Call::Acquire, Mishap::Straggles(secs(3)));
    locks.lock("k").run(|_| async {}).await.unwrap();
    sleep(secs(3)).await;
    assert_eq!(probe.store.locked_keys(), ["k", "k"]);
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_late_acquire_is_released_even_if_an_outage_follows_it() {
    let (probe, locks) = Probe::start();
    probe.next(Call::Acquire, Mishap::Straggles(secs(1)));
    assert!(timeout(ms(1), locks.lock("k").acquire()).await.is_err());
    sleep(ms(1100)).await;
    probe.store.fail();
    sleep(secs(10)).await;
    assert!(probe.store.is_locked("k"));
    probe.store.heal();
    sleep(ms(1100)).await;
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_panicking_body_frees_its_lock() {
    let (probe, locks) = Probe::start();
    let call = tokio::spawn(locks.lock("k").run(|_| async { panic!("on purpose") }));
    assert!(call.await.unwrap_err().is_panic());
    sleep(ms(1)).await;
    assert!(probe.store.is_idle());
}

/// On real time, so that the watchdog could release while the body's destructor still runs.
#[tokio::test]
async fn the_body_is_dropped_before_the_release() {
    for cancelled in [true, false] {
        let (report, released) = mpsc::channel();
        let probe = Probe::over(MemoryBackend::new()).after_call(move |call| {
            if call == Call::Release {
                let _ = report.send(());
            }
        });
        let mut released_early = None;
        let witness = OnDrop(|| released_early = Some(released.recv_timeout(ms(200)).is_ok()));
        let request = LockManager::new(probe).lock("k");
        let body = |_| async move {
            let _witness = witness;
            pending::<()>().await;
        };
        if cancelled {
            assert!(request.run(body).now_or_never().is_none());
        } else {
            assert!(request.max_hold(ms(300)).run(body).await.unwrap_err().is_lost());
        }
        assert_eq!(released_early, Some(false), "cancelled: {cancelled}");
        released.recv_timeout(crate::probe::PATIENCE).unwrap();
    }
}
