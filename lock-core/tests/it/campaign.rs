//! Leader election across terms.

use std::pin::pin;

use lock_core::LockError;
use lock_testkit::Call;
use tokio::time::{sleep, timeout};

use crate::probe::{Mishap, Probe, ms, secs, stays_pending};

#[tokio::test(start_paused = true)]
async fn a_leader_that_loses_its_key_stands_again() {
    let (probe, locks) = Probe::start();
    let seat = locks.campaign("k");
    assert!(seat.changed().await.unwrap());
    let first_term = seat.lease().unwrap();
    probe.store.lose("k");
    let rival = probe.store.hold("k").await;
    assert!(!seat.changed().await.unwrap() && !first_term.is_held());
    stays_pending(pin!(seat.changed()), secs(100)).await;
    drop(rival);
    assert!(seat.changed().await.unwrap());
    assert!(seat.lease().unwrap().fence() > first_term.fence());
}

#[tokio::test(start_paused = true)]
async fn a_leader_steps_down_in_an_outage_and_returns_after_it_without_spinning() {
    let (probe, locks) = Probe::start();
    let seat = locks.campaign("k");
    assert!(seat.changed().await.unwrap());
    probe.store.fail();
    assert!(!seat.changed().await.unwrap());
    assert!(probe.store.is_locked("k"), "stepped down too late");
    sleep(secs(60)).await;
    assert!(probe.count(Call::Acquire) < 150);
    probe.store.heal();
    assert!(timeout(secs(2), seat.changed()).await.unwrap().unwrap());
}

#[tokio::test(start_paused = true)]
async fn shutdown_resigns_leaders_and_candidates() {
    let (probe, locks) = Probe::start();
    let seats = [locks.campaign("k"), locks.campaign("k")];
    sleep(ms(1)).await;
    assert_eq!(seats.iter().filter(|seat| seat.is_leader()).count(), 1);
    timeout(secs(1), locks.shutdown()).await.unwrap();
    assert!(probe.store.is_idle());
    for seat in seats {
        assert!(matches!(seat.changed().await, Err(LockError::ShuttingDown { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn resigning_or_dropping_gives_up_the_key_and_the_place() {
    let (probe, locks) = Probe::start();
    let (leader, candidate) = (locks.campaign("k"), locks.campaign("k"));
    assert!(leader.changed().await.unwrap());
    candidate.resign().await;
    drop(leader);
    sleep(ms(1)).await;
    assert!(probe.store.is_idle() && !candidate.is_leader());
}

#[tokio::test(start_paused = true)]
async fn a_campaign_that_cannot_go_on_says_so() {
    let (probe, locks) = Probe::start();
    assert!(matches!(locks.campaign("").changed().await, Err(LockError::Invalid { .. })));
    probe.next(Call::Acquire, Mishap::Panics);
    assert!(matches!(locks.campaign("k").changed().await, Err(LockError::Backend { .. })));
}
