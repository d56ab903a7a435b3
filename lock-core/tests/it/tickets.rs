//! Locks that pass from one call to another.

use lock_core::{LockError, LossReason};
use lock_testkit::{Call, Fault};
use tokio::time::{sleep, timeout};

use crate::probe::{Mishap, Probe, lost, ms, secs};

async fn ticket(locks: &lock_core::LockManager) -> String {
    locks.lock("k").acquire().await.unwrap().into_ticket().await.unwrap().to_string()
}

#[tokio::test(start_paused = true)]
async fn a_ticket_outlives_its_manager_and_ends_with_its_lease() {
    let (probe, locks) = Probe::start();
    let (first, worker) = (ticket(&locks).await, probe.store.manager());
    locks.shutdown().await;
    assert!(matches!(locks.adopt(&first).await, Err(LockError::ShuttingDown { .. })));
    sleep(secs(29)).await;
    let heir = worker.adopt(&first).await.unwrap();
    sleep(secs(100)).await;
    let second = heir.into_ticket().await.unwrap().to_string();
    sleep(secs(31)).await;
    assert_eq!(lost(worker.adopt(&second).await), (LossReason::Gone, false));
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn an_adoption_survives_a_lost_reply_and_a_cancelled_one_leaves_nothing() {
    let (probe, locks) = Probe::start();
    let first = ticket(&locks).await;
    probe.next(Call::Acquire, Mishap::AnswersAfter(secs(60)));
    let second = locks.adopt(&first).await.unwrap().into_ticket().await.unwrap().to_string();
    probe.store.inject(Call::Acquire, Fault::Lag(ms(10)));
    assert!(timeout(ms(7), locks.adopt(&second)).await.is_err());
    sleep(ms(10)).await;
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_a_ticket_is_refused() {
    let (probe, locks) = Probe::start();
    let refusal = locks.adopt("hunter2").await.unwrap_err();
    assert!(refusal.is_bad_key() && !format!("{refusal} {refusal:?}").contains("hunter2"));

    let guard = locks.lock("k").acquire().await.unwrap();
    let lent = guard.scope(async {});
    assert!(guard.into_ticket().await.unwrap_err().to_string().contains("lent"));
    lent.await.unwrap();
    let lingering = locks.lock("job").min_hold(secs(1)).acquire().await.unwrap();
    assert!(lingering.into_ticket().await.unwrap_err().to_string().contains("min_hold"));

    let guard = locks.lock("k").acquire().await.unwrap();
    probe.store.lose("k");
    guard.lost().await;
    assert!(guard.into_ticket().await.unwrap_err().is_lost());
    let revoked = ticket(&locks).await;
    probe.store.manager().force_release("k").await.unwrap();
    assert!(locks.adopt(&revoked).await.unwrap_err().is_lost());
}
