//! Real threads and runtimes, on real time.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Instant;

use futures_util::future::try_join_all;
use lock_core::{LockError, LockManager};
use lock_testkit::{Call, MemoryBackend};
use tokio::runtime::{Builder, Runtime};

use crate::probe::{PATIENCE, Probe, ms, secs};

pub(crate) fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

#[tokio::test]
async fn a_lock_is_kept_while_the_only_runtime_thread_is_blocked() {
    let store = MemoryBackend::new();
    let body = |_| async {
        thread::sleep(ms(4500));
        store.is_locked("k")
    };
    assert!(store.manager().lock("k").ttl(ms(1500)).run(body).await.unwrap());
}

#[test]
fn one_manager_excludes_across_runtimes_and_plain_threads() {
    let store = MemoryBackend::new();
    let (locks, counter) = (store.manager(), AtomicU32::new(0));
    let increment = || {
        let read = counter.load(Relaxed);
        thread::yield_now();
        counter.store(read + 1, Relaxed);
    };
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                for _ in 0..100 {
                    runtime().block_on(locks.lock("k").run(|_| async { increment() })).unwrap();
                }
            });
            scope.spawn(|| {
                for _ in 0..100 {
                    let guard = locks.lock("k").acquire_blocking().unwrap();
                    increment();
                    guard.release_blocking().unwrap();
                }
            });
        }
    });
    assert_eq!(counter.into_inner(), 400);
    assert!(store.is_idle());
}

#[test]
fn a_task_that_dies_with_its_runtime_frees_its_lock() {
    let locks = MemoryBackend::new().manager();
    let (doomed, (entered, inside)) = (runtime(), tokio::sync::oneshot::channel());
    doomed.spawn(locks.lock("k").ttl(secs(600)).run(|_| {
        entered.send(()).unwrap();
        std::future::pending::<()>()
    }));
    doomed.block_on(inside).unwrap();
    assert!(locks.lock("k").wait(ms(10)).acquire_blocking().unwrap_err().is_busy());
    drop(doomed);
    assert!(locks.lock("k").wait(PATIENCE).acquire_blocking().is_ok());
}

#[test]
fn a_blocking_call_on_virtual_time_is_refused() {
    let result = MemoryBackend::virtual_time().manager().lock("k").acquire_blocking();
    assert!(matches!(result, Err(LockError::Backend { .. })));
}

#[test]
fn the_watchdog_thread_ends_with_the_last_manager_and_guard() {
    thread_local!(static UNTIL_EXIT: RefCell<Option<Sender<Call>>> = const { RefCell::new(None) });
    let (report, calls) = mpsc::channel();
    let probe = Probe::over(MemoryBackend::new()).after_call(move |call| {
        assert_eq!(thread::current().name(), Some("lock-watchdog"));
        report.send(call).unwrap();
        UNTIL_EXIT.set(Some(report.clone()));
    });
    let guard = LockManager::new(probe).lock("k").ttl(secs(2)).acquire_blocking().unwrap();
    let mut next = || calls.recv_timeout(PATIENCE);
    assert_eq!([next(), next()], [Ok(Call::Acquire), Ok(Call::Renew)]);
    drop(guard);
    let mut rest = std::iter::repeat_with(&mut next).filter(|call| *call != Ok(Call::Renew));
    assert_eq!(rest.next(), Some(Ok(Call::Release)));
    assert_eq!(rest.next(), Some(Err(RecvTimeoutError::Disconnected)));
}

#[test]
fn guards_that_are_dropped_with_their_manager_are_all_released() {
    let store = MemoryBackend::new();
    let locks = store.manager();
    let take = |key: u32| locks.lock(key.to_string()).ttl(secs(600)).acquire();
    let guards = runtime().block_on(try_join_all((0..2000).map(take))).unwrap();
    store.lag(ms(20));
    drop((locks, guards));

    let began = Instant::now();
    while !store.is_idle() {
        assert!(began.elapsed() < PATIENCE, "{} are left", store.locked_keys().len());
        thread::sleep(ms(10));
    }
}
