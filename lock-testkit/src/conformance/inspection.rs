//! Inspection, listing and forced release.

use std::time::Duration;

use lock_core::backend::{Release, Renewal};
use lock_core::{HolderState, LockError, LossReason, Mode};

use super::{Fixture, LONG, grant, is_busy, until_waiting};

impl Fixture {
    async fn offers_inspection(&self) -> bool {
        self.offers(|has| has.inspection, async |locks| locks.force_release("k").await).await
    }
}

pub async fn inspection_shows_holders_and_waiters(fixture: &Fixture) {
    if !fixture.offers_queue().await {
        return;
    }
    let (a, b, key) = (fixture.manager().await, fixture.manager().await, fixture.key("k"));
    let label = "request 7 | \"é\"\0\n";
    let guard = a.lock(&key).ttl(LONG).label(label).function("shop::ship").acquire().await.unwrap();
    let _waiter = tokio::spawn(b.lock(&key).label("next").acquire());
    until_waiting(&b, &key, 1).await;

    let lock = b.inspect(&key).await.unwrap();
    let [holder] = lock.holders.as_slice() else { panic!("{lock:?}") };
    let caller = holder.caller.as_ref().unwrap();
    assert_eq!((holder.mode, holder.state), (Mode::Exclusive, HolderState::Active));
    assert_eq!((holder.fence, caller.process), (Some(guard.fence()), std::process::id()));
    assert_eq!((&*caller.function, caller.label.as_deref()), ("shop::ship", Some(label)));
    assert!(!caller.host.is_empty());
    assert!(holder.age.unwrap() < LONG / 2 && holder.time_left.unwrap() > LONG / 2, "{holder:?}");
    assert_eq!(lock.waiters[0].caller.label.as_deref(), Some("next"));
}

pub async fn listing_finds_keys_by_literal_prefix(fixture: &Fixture) {
    if !fixture.offers_inspection().await {
        return;
    }
    let locks = fixture.manager().await;
    let keys = ["*[%_\\:1", "*[%_\\:2", "*x", "a[%_\\:3"].map(|name| fixture.key(name));
    let _guard = locks.lock_all(&keys).acquire().await.unwrap();
    let listed = locks.list(&fixture.key("*[%_\\")).await.unwrap();
    assert_eq!(listed.iter().map(|lock| &lock.key).collect::<Vec<_>>(), [&keys[0], &keys[1]]);
    assert_eq!(locks.list(&fixture.key("")).await.unwrap().len(), 4);
}

pub async fn a_forced_release_waits_for_the_holder_to_let_go(fixture: &Fixture) {
    if !fixture.offers_inspection().await {
        return;
    }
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
    if !fixture.offers_inspection().await {
        return;
    }
    let (a, b, key) = (fixture.manager().await, fixture.manager().await, fixture.key("k"));
    assert_eq!(b.force_release_now(&key).await.unwrap(), 0);
    let old = a.lock(&key).acquire().await.unwrap();
    assert_eq!(b.force_release_now(&key).await.unwrap(), 1);
    let new = b.lock(&key).try_acquire().await.unwrap().unwrap();
    assert!(old.release().await.unwrap_err().is_lost());
    new.release().await.unwrap();
}
