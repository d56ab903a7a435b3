//! Synchronous code under a lock.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use lock_core::{LockError, LossReason, OnLost, distributed_lock};
use lock_testkit::MemoryBackend;

use crate::probe::{lost, ms};

#[distributed_lock(key = "report:{id}", wait = 0, lease = lease)]
fn render(id: u64, depth: u32) -> Result<Vec<u64>, LockError> {
    let below = if depth == 0 { Vec::new() } else { render(id, depth - 1)? };
    Ok([below, vec![lease.fence()]].concat())
}

#[test]
fn a_plain_function_reenters_on_its_own_thread_and_no_other() {
    let store = MemoryBackend::new();
    let _installed = store.install();
    let fences = render(7, 2).unwrap();
    assert_eq!((fences.len(), fences[0], store.locked_keys().len()), (3, fences[2], 1));
    assert!(store.is_idle());

    let locks = store.manager();
    let elsewhere =
        || thread::scope(|it| it.spawn(|| locks.scope_blocking(|| render(7, 0))).join());
    let busy = locks.lock("report:7").run_blocking(|_| elsewhere()).unwrap().unwrap().unwrap_err();
    assert!(busy.is_held_here() && busy.to_string().ends_with("this process holds it"), "{busy}");
}

#[tokio::test]
async fn a_blocking_call_reenters_an_async_one() {
    let store = MemoryBackend::new();
    let (_installed, _rival) = (store.install(), store.hold("report:8").await);
    let locks = lock_core::LockManager::current().unwrap();
    let body = async |lease: lock_core::Lease| {
        assert_eq!(render(7, 0).unwrap(), [lease.fence()]);
        render(8, 0).unwrap_err()
    };
    let busy = locks.lock("report:7").run(body).await.unwrap();
    assert!(busy.is_busy() && busy.is_nested() && !busy.is_held_here());
}

#[test]
fn a_loss_is_reported_after_the_body_and_cannot_be_asked_to_stop_it() {
    let store = MemoryBackend::new();
    let (request, lose) = (|| store.manager().lock("k"), |_| store.lose("k"));
    assert_eq!(lost(request().run_blocking(lose)), (LossReason::Gone, true));
    request().on_lost(OnLost::Finish).run_blocking(lose).unwrap();
    let refusal = request().on_lost(OnLost::Cancel).run_blocking(|_| unreachable!()).unwrap_err();
    assert!(refusal.to_string().contains("cannot be stopped"), "{refusal}");
}

#[test]
fn threads_exclude_each_other_and_a_panic_frees_the_lock() {
    let (locks, inside) = (MemoryBackend::new().manager(), AtomicBool::new(false));
    assert!(
        thread::scope(|it| it.spawn(|| locks.lock("k").run_blocking(|_| panic!("boom"))).join())
            .is_err()
    );
    let body = |_| {
        assert!(!inside.swap(true, Ordering::SeqCst));
        thread::sleep(ms(1));
        inside.store(false, Ordering::SeqCst);
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| locks.lock("k").run_blocking(body).unwrap()));
        }
    });
}

#[test]
fn a_rayon_job_that_borrows_a_holders_thread_reenters_only_if_it_is_lent_the_lock() {
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let locks = MemoryBackend::new().manager();
    let nested = || locks.lock("k").run_blocking(|_| ());
    let body = |lease: lock_core::Lease| {
        let (mut stranger, mut lent, borrower) = (None, None, lease.scope_blocking(nested));
        rayon_core::scope(|jobs| {
            jobs.spawn(|_| stranger = Some(nested()));
            jobs.spawn(|_| lent = Some(borrower()));
        });
        (nested(), lent, stranger)
    };
    let outcomes = pool.install(|| locks.lock("k").run_blocking(body)).unwrap();
    assert!(
        matches!(outcomes, (Ok(()), Some(Ok(Ok(()))), Some(Err(LockError::Deadlock { .. })))),
        "{outcomes:?}"
    );
}

#[test]
fn nor_does_a_rayon_job_reenter_an_async_body_on_its_thread() {
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let locks = MemoryBackend::new().manager();
    let body = async |_| {
        let mut stranger = None;
        rayon_core::scope(|jobs| {
            jobs.spawn(|_| stranger = Some(locks.lock("k").run_blocking(|_| ())));
        });
        (locks.lock("k").run(|_| async {}).await, stranger)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let outcomes = pool.install(|| runtime.block_on(locks.lock("k").run(body))).unwrap();
    assert!(matches!(outcomes, (Ok(()), Some(Err(LockError::Deadlock { .. })))), "{outcomes:?}");
}
