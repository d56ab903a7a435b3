//! Work stops when its lock is lost, and never touches the next owner's.

use std::cell::Cell;
use std::time::{Duration, Instant};

use lock_core::{LockError, LossReason};
use rustix::process::Signal;

use crate::child::{self, Child};
use crate::support::{Occupant, Rig, SOON, TTL, manager, reason};

#[tokio::test]
async fn a_deleted_key_is_lost_at_the_next_renewal_and_not_recreated() {
    let rig = Rig::start().await;
    for request in [rig.a.lock("k"), rig.a.lock("k").shared()] {
        let holder = Occupant::enter(request.clone().ttl(TTL)).await;
        let _second_reader = request.try_acquire().await.unwrap();
        rig.admin.run("DEL lock:k").await;
        // `Gone`, not `Expired`: a renewal found out before the lease ran out.
        assert_eq!(reason(holder.loss().await), LossReason::Gone);
        assert!(!rig.admin.has("k").await);
    }
}

#[tokio::test]
async fn a_black_holed_holder_is_dropped_before_the_next_enters() {
    let rig = Rig::start().await;
    let a = Occupant::enter(rig.a.lock("k").ttl(TTL * 2)).await;
    rig.proxy.go_silent();
    let began = Instant::now();
    // Polls, to enter the moment that Redis allows it.
    while rig.b.lock("k").try_acquire().await.unwrap().is_none() {
        assert!(began.elapsed() < SOON);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert!(!a.is_inside());
    assert_eq!(reason(a.loss().await), LossReason::Expired);
}

#[tokio::test]
async fn a_holder_frozen_past_its_lease_is_not_polled_again() {
    if let Some(url) = child::role() {
        let call = manager(&url).await.lock("k").ttl(TTL).run(|lease| async move {
            child::say(lease.fence());
            // Ready as soon as the process wakes, perhaps before the watchdog does.
            tokio::time::sleep(TTL * 2).await;
            child::say("polled again");
        });
        return child::say(call.await.is_err_and(|error| error.is_lost()));
    }
    let rig = Rig::start().await;
    let mut a = Child::spawn(&rig.server.url());
    let fence: u64 = a.hear().await.parse().unwrap();
    a.signal(Signal::STOP);
    let (b, ()) = tokio::join!(rig.b.lock("k").acquire(), tokio::time::sleep(TTL * 2));
    let b = b.unwrap();
    a.signal(Signal::CONT);
    assert_eq!(a.hear().await, "true");
    a.succeeds().await;
    assert!(b.fence() > fence);
    b.release().await.expect("the stale holder touched the new one's lock");
}

#[tokio::test]
async fn a_killed_holders_lock_frees_within_its_ttl() {
    if let Some(url) = child::role() {
        let _guard = manager(&url).await.lock("k").ttl(TTL).acquire().await.unwrap();
        child::say("held");
        return std::future::pending().await;
    }
    let rig = Rig::start().await;
    let mut a = Child::spawn(&rig.server.url());
    a.hear().await;
    a.signal(Signal::KILL);
    assert!(rig.admin.ask::<i64>("PTTL lock:k").await <= TTL.as_millis() as i64);
    rig.b.lock("k").run(|_| async {}).await.unwrap();
}

#[tokio::test]
async fn a_stale_guard_of_the_same_manager_leaves_the_next_lock_alone() {
    let rig = Rig::start().await;
    let stale = rig.a.lock("k").ttl(TTL).acquire().await.unwrap();
    rig.admin.run("PEXPIRE lock:k 0").await;
    let next = rig.a.lock("k").acquire().await.unwrap();
    assert_eq!(stale.lost().await, LossReason::Gone);
    assert!(stale.release().await.unwrap_err().is_lost());
    assert!(rig.admin.ask::<i64>("PTTL lock:k").await > 200_000);
    next.release().await.unwrap();
}

#[tokio::test]
async fn a_loss_that_only_the_release_finds_is_reported() {
    let rig = Rig::start().await;
    let error = rig.a.lock("k").run(|_| rig.admin.run("DEL lock:k")).await.unwrap_err();
    assert!(
        matches!(error, LockError::Lost { reason: LossReason::Gone, finished: true, .. }),
        "{error}"
    );
}

#[tokio::test]
async fn calls_on_one_thread_take_turns_and_a_guard_may_change_threads() {
    let rig = Rig::start().await;
    let inside = Cell::new(false);
    let call = || {
        rig.a.lock("k").run(|_| async {
            assert!(!inside.replace(true));
            tokio::time::sleep(Duration::from_millis(20)).await;
            inside.set(false);
        })
    };
    tokio::try_join!(call(), call()).unwrap();

    let guard = rig.a.lock("k").acquire().await.unwrap();
    std::thread::spawn(|| guard.release_blocking()).join().unwrap().unwrap();
    assert!(!rig.admin.has("k").await);
}

/// A stop, with `CLOCK_MONOTONIC` set back by its length, stands in for a suspended machine.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_holder_suspended_past_its_lease_is_not_polled_again() {
    if let Some(url) = child::role() {
        let locks = manager(&url).await;
        let guard = locks.lock("guarded").ttl(TTL * 4).acquire().await.unwrap();
        let call = locks.lock("k").ttl(TTL * 4).run(|_| async {
            let wall = std::time::SystemTime::now();
            child::say("held");
            while wall.elapsed().unwrap() < TTL * 4 {
                tokio::task::yield_now().await;
                std::thread::sleep(Duration::from_millis(1));
            }
            tokio::task::yield_now().await;
            child::say("polled again");
        });
        let (lost, call) = tokio::join!(guard.lost(), call);
        return child::say(format_args!("{lost:?} {:?}", reason(call.unwrap_err())));
    }
    let (rig, clocks) = (Rig::start().await, lock_testkit::ShiftedClocks::new().unwrap());
    let mut command = tokio::process::Command::new(std::env::current_exe().unwrap());
    command.envs(clocks.environment());
    let mut a = Child::spawn_with(command, &rig.server.url_via(rig.proxy.address()));
    a.hear().await;
    a.signal(Signal::STOP);
    let stopped = Instant::now();
    // So that only its own clock can tell it.
    rig.proxy.go_silent();
    let _next = rig.b.lock("k").acquire().await.unwrap();
    clocks.hold_back_monotonic(stopped.elapsed());
    a.signal(Signal::CONT);
    assert_eq!(a.hear().await, "Expired Expired");
}
