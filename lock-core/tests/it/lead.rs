//! A leader's work.

use std::cell::Cell;

use lock_core::{Lease, LockError, LockManager, OnLost};
use tokio::time::{sleep, timeout};

use crate::probe::{OnDrop, Probe, ms, secs};

#[tokio::test(start_paused = true)]
async fn the_body_runs_for_each_term_and_stops_before_the_release() {
    let (probe, _) = Probe::start();
    let locks = LockManager::builder(probe.clone()).max_hold(secs(1)).wait(ms(1)).build();
    let (terms, held_at_its_end) = (Cell::new(0), Cell::new(false));
    let work = |_| async {
        terms.set(terms.get() + 1);
        let _end = OnDrop(|| held_at_its_end.set(probe.store.is_locked("k")));
        std::future::pending::<()>().await;
    };
    let (outcome, ()) = tokio::join!(locks.lock("k").lead(work), async {
        sleep(secs(100)).await;
        probe.store.fail();
        sleep(secs(100)).await;
        assert_eq!(terms.get(), 1);
        probe.store.heal();
        sleep(secs(100)).await;
        locks.shutdown().await;
    });
    assert!(matches!(outcome, Err(LockError::ShuttingDown { .. })));
    assert_eq!((terms.get(), held_at_its_end.get(), probe.store.is_idle()), (2, true, true));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_finishes_hears_of_a_loss_and_of_a_shutdown() {
    let (probe, locks) = Probe::start();
    let work = async |term: Lease| {
        tokio::select! { _ = term.lost() => {}, () = term.stop_requested() => {} }
        sleep(secs(2)).await;
        term.fence()
    };
    let (last_term, ()) =
        tokio::join!(locks.lock("k").on_lost(OnLost::Finish).lead(&work), async {
            sleep(secs(1)).await;
            probe.store.lose("k");
            sleep(secs(10)).await;
            locks.shutdown().await;
        });
    assert_eq!(last_term.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_leader_or_a_candidate_leaves_nothing() {
    let (probe, locks) = Probe::start();
    let stand = || timeout(secs(5), locks.lock("k").lead(|_| sleep(secs(9))));
    assert!(matches!(tokio::join!(stand(), stand()), (Err(_), Err(_))));
    sleep(ms(1)).await;
    assert!(probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn only_a_leaders_own_max_hold_ends_its_term() {
    let locks = LockManager::builder(Probe::start().0).max_hold(secs(1)).build();
    let seat = locks.lock("campaign").ttl(secs(5)).campaign();
    assert!(seat.changed().await.unwrap());
    let (term, terms) = (seat.lease().unwrap(), Cell::new(0));
    let work = async |_| {
        terms.set(terms.get() + 1);
        sleep(secs(if terms.get() < 3 { 100 } else { 0 })).await;
    };
    locks.lock("lead").max_hold(secs(1)).lead(work).await.unwrap();
    assert!(term.is_held() && terms.get() == 3);
}
