//! Calls that take only some of their keys.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::fixture::Fixture;
use super::steps::is_free;
use crate::observe::eventually;

pub async fn lock_any_holds_exactly_one_key_and_waits_for_the_first_free(fixture: &Fixture) {
    let (a, b) = (fixture.manager().await, fixture.manager().await);
    let keys: Vec<_> = (0..5).map(|n| fixture.key(&n.to_string())).collect();
    let calls = (0..5).map(|n| [&a, &b][n % 2].lock_any(&keys).acquire());
    let mut guards: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(guards.iter().map(|guard| guard.key()).collect::<BTreeSet<_>>().len(), 5);
    assert!(a.lock_any(&keys).try_acquire().await.unwrap().is_none());
    assert!(
        tokio::time::timeout(Duration::from_millis(50), a.lock_any(&keys).acquire()).await.is_err()
    );

    let (waiter, freed) = (tokio::spawn(b.lock_any(&keys).acquire()), guards.remove(3));
    let (key, fence) = (freed.key().to_owned(), freed.fence());
    freed.release().await.unwrap();
    let winner = waiter.await.unwrap().unwrap();
    assert!(winner.key() == key && winner.fence() > fence);
    for guard in guards {
        let key = guard.key().to_owned();
        guard.release().await.unwrap();
        eventually("no other key is kept", async || is_free(&a, &key).await).await;
    }
}

pub async fn skip_locked_takes_the_keys_that_are_free(fixture: &Fixture) {
    let (a, b) = (fixture.manager().await, fixture.manager().await);
    let keys: Vec<_> = (10..50).map(|n| fixture.key(&n.to_string())).collect();
    let taken = a.lock_all(keys.iter().step_by(2)).acquire().await.unwrap();
    let rest = b.lock_all(&keys).skip_locked().acquire().await.unwrap();
    assert_eq!(rest.keys(), keys[1..].iter().step_by(2).cloned().collect::<Vec<_>>());

    let free_now = || a.lock_all(&keys).skip_locked().run(|lease| async move { lease.keys() });
    assert_eq!(free_now().await.unwrap(), [""; 0]);
    tokio::try_join!(taken.release(), rest.release()).unwrap();
    assert_eq!(free_now().await.unwrap(), keys);
}
