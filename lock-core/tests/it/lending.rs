//! A lock that is lent to subtasks and blocking closures.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use futures_util::future::try_join_all;
use lock_core::{Lease, LockError, LossReason, OnLost, distributed_lock};
use lock_testkit::{MemoryBackend, eventually};
use tokio::time::{sleep, timeout};

use crate::probe::{Probe, lost, ms, secs, stays_pending};

#[distributed_lock(key = "k", wait = 10)]
async fn step(inside: Arc<AtomicBool>) -> Result<(), LockError> {
    assert!(!inside.swap(true, Ordering::SeqCst), "two nested bodies at once");
    sleep(ms(10)).await;
    inside.store(false, Ordering::SeqCst);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn subtasks_reenter_in_turn_with_each_other_and_the_lender() {
    let ((probe, locks), inside) = (Probe::start(), Arc::new(AtomicBool::new(false)));
    let fan_out = async |lease: Lease| {
        let tasks = (0..4).map(|_| tokio::spawn(lease.scope(step(Arc::clone(&inside)))));
        let (tasks, own) =
            tokio::join!(try_join_all(tasks), locks.scope(step(Arc::clone(&inside))));
        assert!(own.is_ok() && tasks.unwrap().iter().all(|it| matches!(it, Ok(Ok(())))));
    };
    locks.lock("k").run(&fan_out).await.unwrap();
    locks.lock("k").run(|_| locks.lock("k").run(&fan_out)).await.unwrap().unwrap();
    assert_eq!((probe.store.locked_keys().len(), probe.store.is_idle()), (2, true));
}

#[tokio::test(start_paused = true)]
async fn a_lent_lock_is_kept_and_awaited_until_the_subtask_ends() {
    let (probe, locks) = Probe::start();
    let guard = locks.lock("k").acquire().await.unwrap();
    let (task, never_run) = (tokio::spawn(guard.scope(sleep(secs(100)))), guard.scope(async {}));
    guard.release().await.unwrap();
    drop(never_run);
    let mut shutdown = pin!(locks.shutdown());
    stays_pending(shutdown.as_mut(), secs(99)).await;
    assert!(probe.store.is_locked("k"));
    shutdown.await;
    assert!(task.await.unwrap().is_ok() && probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_loss_stops_a_subtask_unless_the_lender_finishes() {
    let (probe, locks) = Probe::start();
    for on_lost in [OnLost::Cancel, OnLost::Finish] {
        let lend = async |lease: Lease| tokio::spawn(lease.scope(sleep(secs(5))));
        let task = locks.lock("k").on_lost(on_lost).run(lend).await.unwrap();
        sleep(secs(1)).await;
        probe.store.lose("k");
        assert_eq!(task.await.unwrap().is_ok(), on_lost == OnLost::Finish);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_whose_call_is_over_lends_nothing() {
    let (_, locks) = Probe::start();
    let stale = || locks.lock("k").run(async |lease| lease);
    let late = stale().await.unwrap().scope(async { unreachable!() });
    assert_eq!(lost(late.await), (LossReason::Released, false));
    let nested = async |_| stale().await.unwrap().scope_blocking(|| unreachable!())();
    assert_eq!(lost(locks.lock("k").run(nested).await.unwrap()), (LossReason::Released, false));
}

#[tokio::test]
async fn a_caller_that_times_out_does_not_free_the_lock_under_its_closure() {
    let (store, (finish, finished)) = (MemoryBackend::new(), mpsc::channel());
    let closure = move || finished.recv().unwrap();
    let call = store
        .manager()
        .lock("k")
        .run(|lease| tokio::task::spawn_blocking(lease.scope_blocking(closure)));
    assert!(timeout(ms(20), call).await.is_err());
    assert!(store.manager().lock("k").wait(ms(50)).acquire().await.unwrap_err().is_busy());
    finish.send(()).unwrap();
    eventually("it is released", async || store.is_idle()).await;
}
