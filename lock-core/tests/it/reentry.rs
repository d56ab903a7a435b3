//! Calls nested inside a holder of the same key.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::Mode::{Exclusive, Permits, Shared};
use lock_core::{LockError, LockManager, LockRequest, Mode, OnLost};
use lock_testkit::Call;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use crate::probe::{Probe, ms, secs, stays_pending};

fn request(locks: &LockManager, mode: Mode) -> LockRequest {
    match mode {
        Shared => locks.lock("k").shared(),
        Permits(permits) => locks.lock("k").permits(permits),
        _ => locks.lock("k"),
    }
}

async fn hold(locks: &LockManager, mode: Mode, duration: Duration) {
    request(locks, mode).run(|_| sleep(duration)).await.unwrap();
}

async fn is_busy(locks: LockManager) -> bool {
    locks.lock("k").wait(secs(1)).run(|_| async {}).await.is_err_and(|error| error.is_busy())
}

#[tokio::test(start_paused = true)]
async fn an_exclusive_holder_admits_any_mode_and_the_others_only_their_own() {
    let modes = [Exclusive, Shared, Permits(1), Permits(2)];
    for (outer, inner) in modes.into_iter().flat_map(|outer| modes.map(|inner| (outer, inner))) {
        let (probe, locks) = Probe::start();
        let nested = |_| request(&locks, inner).run(|lease| async move { lease.fence() });
        let fits =
            matches!((outer, inner), (Exclusive, _) | (Shared, Shared) | (Permits(_), Permits(_)));
        match request(&locks, outer).run(nested).await.unwrap() {
            Ok(fence) => assert!(fence == 1 && fits),
            Err(LockError::Deadlock { held, wanted, .. }) => {
                assert!((held, wanted) == (outer, inner) && !fits);
            }
            Err(other) => panic!("{outer} around {inner}: {other}"),
        }
        assert_eq!(probe.count(Call::Acquire), 1);
        assert!(probe.store.is_idle());
    }
}

#[tokio::test(start_paused = true)]
async fn the_outer_calls_lease_options_apply() {
    let (probe, locks) = Probe::start();
    let inner = locks.lock("k").ttl(ms(50)).renew(false).max_hold(ms(1)).min_hold(secs(600));
    locks.lock("k").run(|_| inner.run(|_| sleep(secs(60)))).await.unwrap().unwrap();
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn nested_calls_side_by_side_take_turns_unless_they_are_readers() {
    let cases = [
        (Exclusive, [Exclusive; 3], 3),
        (Permits(5), [Permits(5); 3], 3),
        (Exclusive, [Shared; 3], 1),
        (Exclusive, [Shared, Shared, Exclusive], 2),
        // The waiting writer holds back the later reader.
        (Exclusive, [Shared, Exclusive, Shared], 3),
    ];
    for (outer, inner, turns) in cases {
        let (_, locks) = Probe::start();
        let began = Instant::now();
        let body = |_| join_all(inner.map(|mode| hold(&locks, mode, secs(1))));
        request(&locks, outer).run(body).await.unwrap();
        assert_eq!(began.elapsed(), secs(turns), "{inner:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_inside_a_reader_waits_for_other_readers_but_not_for_a_waiting_writer() {
    let (_, locks) = Probe::start();
    let (locks, began, entries) = (&locks, Instant::now(), &RefCell::new(Vec::new()));
    let write = |name| {
        locks.lock("k").run(move |_| {
            entries.borrow_mut().push((name, began.elapsed()));
            sleep(secs(1))
        })
    };
    let upgrader = request(locks, Shared).run(|_| async {
        sleep(secs(1)).await;
        write("upgrader").await.unwrap();
    });
    let body =
        |_| async { tokio::join!(biased; upgrader, hold(locks, Shared, secs(2)), write("writer")) };
    let (upgrader, (), writer) = locks.lock("k").run(body).await.unwrap();
    upgrader.and(writer).unwrap();
    assert_eq!(*entries.borrow(), [("upgrader", secs(2)), ("writer", secs(3))]);
}

#[tokio::test(start_paused = true)]
async fn siblings_tasks_guards_and_other_managers_do_not_reenter() {
    let (probe, locks) = Probe::start();
    let holder = locks.lock("k").run(|_| async {
        assert!(tokio::spawn(is_busy(locks.clone())).await.unwrap());
        let local = LocalSet::new();
        assert!(local.run_until(local.spawn_local(is_busy(locks.clone()))).await.unwrap());
        assert!(is_busy(probe.store.manager()).await);
        assert!(locks.lock("k").try_acquire().await.unwrap().is_none());
        assert!(!is_busy(locks.clone()).await);
    });
    let (held, sibling_was_busy) = tokio::join!(biased; holder, is_busy(locks.clone()));
    assert!(held.is_ok() && sibling_was_busy);

    let _guard = locks.lock("k").acquire().await.unwrap();
    assert!(is_busy(locks).await);
}

#[tokio::test(start_paused = true)]
async fn the_last_one_out_releases() {
    let (probe, locks) = Probe::start();
    let mut inner = Box::pin(hold(&locks, Exclusive, secs(100)));
    locks.lock("k").run(|_| stays_pending(inner.as_mut(), ms(1))).await.unwrap();
    stays_pending(inner.as_mut(), secs(90)).await;
    assert!(probe.store.is_locked("k"));
    inner.await;
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_call_reenters_some_keys_through_other_holders_and_takes_the_rest() {
    let (probe, locks) = Probe::start();
    let innermost = async {
        let fences = locks
            .lock_all(["a", "b", "c"])
            .run(|lease| async move { ["a", "b", "c"].map(|key| lease.fence_of(key).unwrap()) });
        assert_eq!(fences.await.unwrap(), [2, 3, 1]);
        assert_eq!(["a", "b", "c"].map(|key| probe.store.is_locked(key)), [true, false, true]);
    };
    locks.lock("c").run(|_| locks.lock("a").run(|_| innermost)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_cycle_across_nested_calls_ends_at_wait() {
    let (probe, locks) = Probe::start();
    let locks = &locks;
    let cross = |first, second, wait| {
        locks.lock(first).run(move |_| async move {
            sleep(ms(1)).await;
            locks.lock(second).wait(wait).run(|_| async {}).await
        })
    };
    let (quitter, stayer) = tokio::join!(cross("a", "b", secs(2)), cross("b", "a", secs(9)));
    assert!(quitter.unwrap().unwrap_err().is_busy() && stayer.unwrap().is_ok());
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn waiting_for_ones_own_key_to_be_free_is_a_deadlock() {
    let (_, locks) = Probe::start();
    let result = locks.lock("k").run(|_| locks.lock("k").wait_free()).await.unwrap();
    assert!(matches!(result, Err(LockError::Deadlock { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_nested_body_never_starts_on_a_lost_lease() {
    let (probe, locks) = &Probe::start();
    let outer = locks.lock("k").on_lost(OnLost::Finish).run(|lease| async move {
        probe.store.lose("k");
        lease.lost().await;
        locks.lock("k").run(|_| -> std::future::Ready<()> { panic!("started") }).await
    });
    assert!(outer.await.unwrap().unwrap_err().is_lost());
}
