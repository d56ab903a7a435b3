//! Bodies that outlive their callers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use lock_core::{LockError, distributed_lock};
use tokio::time::{Instant, sleep, timeout};

use crate::probe::{Probe, ms, secs};

#[distributed_lock(key = "charge", on_drop = finish)]
async fn charge(charges: Arc<AtomicU32>) -> Result<(), LockError> {
    sleep(secs(60)).await;
    record(&charges).await
}

#[distributed_lock(keys = ["charge", "ledger"], wait = 0)]
async fn record(charges: &AtomicU32) -> Result<(), LockError> {
    charges.fetch_add(1, SeqCst);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_started_body_runs_on_under_its_lock_and_a_waiting_call_does_not() {
    let ((probe, locks), charges, began) = (Probe::start(), Arc::default(), Instant::now());
    for _ in 0..2 {
        assert!(timeout(secs(1), locks.scope(charge(Arc::clone(&charges)))).await.is_err());
        assert!(probe.store.is_locked("charge"));
    }
    locks.shutdown().await;
    assert_eq!(
        (charges.load(SeqCst), began.elapsed().as_secs(), probe.store.is_idle()),
        (1, 60, true)
    );
}

#[tokio::test(start_paused = true)]
async fn it_reenters_what_encloses_it_and_still_stops_on_a_loss() {
    let ((probe, locks), charges) = (Probe::start(), Arc::default());
    let enclosed = locks.lock("ledger").run(|_| charge(Arc::clone(&charges)));
    locks.scope(enclosed).await.unwrap().unwrap();

    let own = Arc::clone(&charges);
    let orphan = locks.lock("k").spawn(|_| async move {
        sleep(secs(5)).await;
        own.fetch_add(1, SeqCst);
    });
    assert!(timeout(ms(1), orphan).await.is_err());
    probe.store.lose("k");
    sleep(secs(10)).await;
    assert_eq!(charges.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_panic_reaches_the_caller_and_frees_the_lock() {
    let (probe, locks) = Probe::start();
    let call = tokio::spawn(locks.lock("k").spawn(|_| async { panic!("boom") }));
    assert!(call.await.unwrap_err().is_panic());
    sleep(ms(1)).await;
    assert!(probe.store.is_idle());
}
