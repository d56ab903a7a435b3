//! The backend for one process, and a manager's defaults on it.

use std::future::pending;
use std::time::Duration;

use lock_core::backend::Capabilities;
use lock_core::{LocalBackend, LockError, LockManager, LossReason};
use lock_testkit::conformance::Fixture;

lock_testkit::conformance!(
    Fixture::cloning(LocalBackend::new()).offering(Capabilities::FULL).waking_waiters(true)
);

#[tokio::test(start_paused = true)]
async fn a_forced_release_reaches_its_holder_at_once() {
    let locks = LockManager::new(LocalBackend::virtual_time());
    let (guard, began) = (locks.lock("k").acquire().await.unwrap(), tokio::time::Instant::now());
    assert_eq!(locks.force_release("k").await.unwrap(), 1);
    assert_eq!((guard.lost().await, began.elapsed().as_secs()), (LossReason::Revoked, 0));
}

#[tokio::test(start_paused = true)]
async fn a_default_max_hold_stops_bodies_that_give_none_and_spares_a_campaign() {
    let minutes = |count: u64| Duration::from_secs(count * 60);
    let locks = LockManager::builder(LocalBackend::virtual_time()).max_hold(minutes(1)).build();
    let seat = locks.campaign("leader");
    assert!(seat.changed().await.unwrap());
    let term = seat.lease().unwrap();
    for (request, limit) in [(locks.lock("k"), 1), (locks.lock("k").max_hold(minutes(3)), 3)] {
        let began = tokio::time::Instant::now();
        let error = request.run(|_| pending::<()>()).await.unwrap_err();
        assert!(matches!(error, LockError::Lost { reason: LossReason::MaxHold, .. }));
        assert_eq!(began.elapsed().as_secs(), limit * 60);
    }
    assert!(term.is_held());
}

#[tokio::test]
async fn only_the_keys_are_blamed_on_whoever_gave_them() {
    let locks = LockManager::new(LocalBackend::new());
    assert!(locks.lock("").acquire().await.unwrap_err().is_bad_key());
    let too_many = locks.lock_all((0..1001).map(|n| n.to_string()));
    assert!(too_many.acquire().await.unwrap_err().is_bad_key());
    assert!(!locks.lock("k").ttl(Duration::ZERO).acquire().await.unwrap_err().is_bad_key());
}
