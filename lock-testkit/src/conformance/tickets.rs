//! Locks that pass from one holder to another.

use futures_util::future::join_all;
use lock_core::backend::{Acquisition, Predecessor, Renewal};
use lock_core::{LockError, Mode};

use super::fixture::Fixture;
use super::steps::{LONG, SHORT, grant, is_busy, is_free};

pub async fn a_ticket_that_is_delivered_many_times_makes_one_holder(fixture: &Fixture) {
    let (a, b, key) = (fixture.manager().await, fixture.manager().await, fixture.key("k"));
    let guard = a.lock(&key).ttl(LONG).acquire().await.unwrap();
    let waiter = tokio::spawn(b.lock(&key).acquire());
    let (lease, ticket) = (guard.lease(), guard.into_ticket().await.unwrap().to_string());
    assert!(!lease.is_held());

    let adoptions = join_all((0..6).map(|n| [&a, &b][n % 2].adopt(&ticket))).await;
    assert_eq!(adoptions.iter().filter(|it| it.as_ref().is_err_and(LockError::is_lost)).count(), 5);
    let heir = adoptions.into_iter().flatten().next().unwrap();
    assert!(heir.key() == key && heir.fence() > lease.fence() && !waiter.is_finished());
    heir.release().await.unwrap();
    waiter.await.unwrap().unwrap().release().await.unwrap();

    assert!(b.adopt(&ticket).await.unwrap_err().is_lost());
    assert!(is_free(&a, &key).await);
}

pub async fn an_adoption_takes_over_only_the_lease_that_it_names(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let holder = fixture.claim(Mode::Exclusive, SHORT);
    let fence = grant(&backend, &holder).await;
    let heir = |fence| holder.with_ttl(LONG).adopting(Predecessor { owner: holder.owner(), fence });
    assert!(is_busy(&backend, &heir(fence + 1)).await);
    fixture.outlast(SHORT).await;
    assert!(is_busy(&backend, &heir(fence)).await, "a lease that had run out was adopted");

    let fence = grant(&backend, &holder.with_ttl(LONG)).await;
    let heir = heir(fence);
    let adopted = grant(&backend, &heir).await;
    assert_eq!(backend.acquire(&heir).await.unwrap(), Acquisition::Granted { fence: adopted });
    assert_eq!(backend.renew(&holder).await.unwrap(), Renewal::NotHeld);
    backend.release(&holder).await.unwrap();
    assert_eq!(backend.renew(&heir).await.unwrap(), Renewal::Renewed);
}

pub async fn an_adopted_permit_leaves_the_other_holders_as_they_were(fixture: &Fixture) {
    let (locks, backend) = (fixture.manager().await, fixture.backend().await);
    let permit = || locks.lock(fixture.key("k")).permits(2);
    let holder = fixture.claim(Mode::Permits(2), LONG);
    let predecessor = Predecessor { owner: holder.owner(), fence: grant(&backend, &holder).await };
    let ticket = permit().acquire().await.unwrap().into_ticket().await.unwrap();
    let heir = locks.adopt(&ticket.to_string()).await.unwrap();
    assert!(permit().try_acquire().await.unwrap().is_none());
    assert!(is_busy(&backend, &fixture.claim(Mode::Exclusive, LONG).adopting(predecessor)).await);
    assert_eq!(backend.renew(&holder).await.unwrap(), Renewal::Renewed);
    heir.release().await.unwrap();
    assert!(permit().try_acquire().await.unwrap().is_some());
}
