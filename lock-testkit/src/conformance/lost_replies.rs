//! A manager that hears nothing sends the same claim again. That must do no more than once did.

use std::time::Duration;

use lock_core::LockManager;
use lock_core::Mode::{Exclusive, Permits};
use lock_core::backend::{Release, Renewal};

use super::fixture::Fixture;
use super::steps::{LONG, SHORT, enqueue, grant, is_busy, is_free};

pub async fn a_call_survives_the_loss_of_each_reply(fixture: &Fixture) {
    let unlucky = LockManager::new(fixture.tap().await.losing_one_reply_of_each_kind());
    let (rival, key, ttl) = (fixture.manager().await, fixture.key("k"), Duration::from_secs(2));
    let call = unlucky.lock(&key).ttl(ttl).wait(Duration::ZERO).run(|_| async {
        fixture.outlast(ttl).await;
        is_free(&rival, &key).await
    });
    assert!(!call.await.unwrap(), "a rival got in");
    assert!(is_free(&rival, &key).await);
}

pub async fn a_repeated_acquire_restarts_the_lease(fixture: &Fixture) {
    let (backend, claim) = (fixture.backend().await, fixture.claim(Exclusive, SHORT * 5));
    grant(&backend, &claim).await;
    grant(&backend, &claim.with_ttl(LONG)).await;
    fixture.outlast(SHORT * 5).await;
    let rival = fixture.claim(Exclusive, LONG);
    assert!(is_busy(&backend, &rival).await, "the holder counts from its last request");
}

pub async fn a_repeated_release_spares_the_next_holder(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let [first, next] = [(); 2].map(|()| fixture.claim(Exclusive, LONG));
    grant(&backend, &first).await;
    backend.release(&first).await.unwrap();
    grant(&backend, &next).await;
    assert_eq!(backend.release(&first).await.unwrap(), Release::NotHeld);
    assert_eq!(backend.renew(&next).await.unwrap(), Renewal::Renewed);
}

pub async fn a_repeated_acquire_takes_one_permit(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let [repeated, second, third, fourth] = [(); 4].map(|()| fixture.claim(Permits(2), LONG));
    for claim in [&repeated, &repeated, &second, &repeated] {
        grant(&backend, claim).await;
    }
    for _ in 0..2 {
        backend.release(&repeated).await.unwrap();
    }
    grant(&backend, &third).await;
    assert!(is_busy(&backend, &fourth).await, "a repeated release freed two permits");
}

pub async fn a_repeated_acquire_keeps_its_one_place(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let [holder, repeated, behind] = [(); 3].map(|()| fixture.claim(Exclusive, LONG));
    grant(&backend, &holder).await;
    let ticket = enqueue(&backend, &repeated, LONG).await;
    enqueue(&backend, &behind, LONG).await;
    assert_eq!(
        enqueue(&backend, &repeated, LONG).await,
        ticket,
        "a renewed place keeps its ticket"
    );
    for (leaving, next) in [(&holder, &repeated), (&repeated, &behind)] {
        backend.release(leaving).await.unwrap();
        grant(&backend, next).await;
    }
    backend.release(&behind).await.unwrap();
    grant(&backend, &holder).await;
}
