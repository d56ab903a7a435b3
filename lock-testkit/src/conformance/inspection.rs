//! Inspection, listing and forced release.

use std::time::Duration;

use lock_core::backend::{Release, Renewal};
use lock_core::{HolderState, LockError, LossReason, Mode};

use super::fixture::Fixture;
use super::steps::{LONG, grant, is_busy};

pub async fn inspection_shows_holders(fixture: &Fixture) {
    let (a, b, key) = (fixture.manager().await, fixture.manager().await, fixture.key("k"));
    let label = "request 7 | \"é\"\0\n";
    let guard = a.lock(&key).ttl(LONG).label(label).function("shop::ship").acquire().await.unwrap();

    let lock = b.inspect(&key).await.unwrap();
    let [holder] = lock.holders.as_slice() else { panic!("{lock:?}") };
    let caller = holder.caller.as_ref().unwrap();
    assert_eq!((holder.mode, holder.state), (Mode::Exclusive, HolderState::Active));
    assert_eq!((holder.fence, caller.process), (Some(guard.fence()), std::process::id()));
    assert_eq!((&*caller.function, caller.label.as_deref()), ("shop::ship", Some(label)));
    assert!(!caller.host.is_empty());
    assert!(holder.age.unwrap() < LONG / 2 && holder.time_left.unwrap() > LONG / 2, "{holder:?}");
    assert_eq!(lock.waiters, []);
}

pub async fn inspection_shows_waiters(fixture: &Fixture) {
    let (a, b, key) = (fixture.manager().await, fixture.manager().await, fixture.key("k"));
    let _holder = a.lock(&key).acquire().await.unwrap();
    for (ahead, label) in ["first", "second"].into_iter().enumerate() {
        tokio::spawn(b.lock(&key).label(label).acquire());
        fixture.until_waiting(ahead + 1).await;
    }
    let waiters = a.inspect(&key).await.unwrap().waiters;
    let labels: Vec<_> = waiters.iter().map(|waiter| waiter.caller.label.as_deref()).collect();
    assert_eq!(labels, [Some("first"), Some("second")]);
}

pub async fn listing_finds_keys_by_literal_prefix(fixture: &Fixture) {
    let locks = fixture.manager().await;
    let keys = ["*[%_\\:1", "*[%_\\:2", "*x", "a[%_\\:3"].map(|name| fixture.key(name));
    let _guard = locks.lock_all(&keys).acquire().await.unwrap();
    let listed = locks.list(&fixture.key("*[%_\\")).await.unwrap();
    assert_eq!(listed.iter().map(|lock| &lock.key).collect::<Vec<_>>(), [&keys[0], &keys[1]]);
    assert_eq!(locks.list(&fixture.key("")).await.unwrap().len(), 4);
}

pub async fn a_forced_release_waits_for_the_holder_to_let_go(fixture: &Fixture) {
    let (backend, locks, key) =
        (fixture.backend().await, fixture.manager().await, fixture.key("k"));
    let holder = fixture.claim(Mode::Exclusive, LONG);
    grant(&backend, &holder).await;
    assert_eq!(locks.force_release(&key).await.unwrap(), 1);
    assert_eq!(backend.renew(&holder).await.unwrap(), Renewal::Revoked);
    assert!(is_busy(&backend, &fixture.claim(Mode::Exclusive, LONG)).await);
    assert_eq!(backend.release(&holder).await.unwrap(), Release::Revoked);

    let call = locks.lock(&key).ttl(Duration::from_secs(3)).wait(Duration::ZERO).run(|_| async {
        locks.force_release(&key).await.unwrap();
        std::future::pending::<()>().await;
    });
    let error = call.await.unwrap_err();
    assert!(
        matches!(error, LockError::Lost { reason: LossReason::Revoked, finished: false, .. }),
        "{error}"
    );
    assert!(locks.inspect(&key).await.unwrap().is_free());
}

pub async fn an_insistent_release_frees_the_key_at_once(fixture: &Fixture) {
    let (a, b, key) = (fixture.manager().await, fixture.manager().await, fixture.key("k"));
    assert_eq!(b.force_release_now(&key).await.unwrap(), 0);
    let old = a.lock(&key).acquire().await.unwrap();
    assert_eq!(b.force_release_now(&key).await.unwrap(), 1);
    let new = b.lock(&key).try_acquire().await.unwrap().unwrap();
    assert!(old.release().await.unwrap_err().is_lost());
    new.release().await.unwrap();
}
