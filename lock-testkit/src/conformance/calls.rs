//! Exclusive locks through a manager, which every backend supports.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::Mode::Exclusive;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::fixture::Fixture;
use super::steps::{EVENTUALLY, LONG, SHORT, grant, is_free, runtime};
use crate::observe::eventually;

/// Loses an update if another caller runs between its read and its write.
async fn increment(counter: &Cell<u32>) {
    let read = counter.get();
    yield_now().await;
    counter.set(read + 1);
}

pub async fn clients_never_lose_an_update(fixture: &Fixture) {
    let clients = [fixture.manager().await, fixture.manager().await, fixture.manager().await];
    let (counter, last_fence) = (&Cell::new(0), &Cell::new(None));
    let callers = clients.iter().cycle().take(6).map(|locks| async move {
        for _ in 0..10 {
            let body = |lease: lock_core::Lease| async move {
                assert!(last_fence.replace(Some(lease.fence())) < Some(lease.fence()));
                increment(counter).await;
            };
            locks.lock(fixture.key("k")).run(body).await.unwrap();
        }
    });
    join_all(callers).await;
    assert_eq!(counter.get(), 60);
}

pub async fn the_watchdog_keeps_many_locks_past_their_ttl(fixture: &Fixture) {
    let (a, b) = (fixture.manager().await, fixture.manager().await);
    let ttl = Duration::from_secs(2);
    let keys: Vec<String> = (0..100).map(|n| fixture.key(&n.to_string())).collect();
    let guards = join_all(keys.iter().map(|key| a.lock(key).ttl(ttl).acquire())).await;
    fixture.outlast(ttl).await;
    assert!(!join_all(keys.iter().map(|key| is_free(&b, key))).await.contains(&true));
    for guard in guards {
        guard.unwrap().release().await.unwrap();
    }
}

pub async fn a_manager_outlives_the_runtime_that_used_it(fixture: &Fixture) {
    let (locks, key) = (fixture.manager().await, fixture.key("k"));
    for _ in 0..2 {
        let request = locks.lock(&key).ttl(LONG);
        let elsewhere = tokio::task::spawn_blocking(|| runtime().block_on(request.acquire()));
        let guard = elsewhere.await.unwrap().unwrap();
        assert!(!is_free(&locks, &key).await);
        drop(guard);
        eventually("the dropped guard is released", async || is_free(&locks, &key).await).await;
    }
}

pub async fn cancelled_calls_leave_nothing(fixture: &Fixture) {
    let (a, b) = (fixture.manager().await, fixture.manager().await);
    let keys: Vec<String> = (0..8).map(|n| fixture.key(&n.to_string())).collect();
    let calls = keys.iter().cycle().take(200).zip((0..4).cycle()).map(|(key, millis)| {
        let call = a.lock(key).ttl(LONG).run(|_| sleep(Duration::from_millis(1)));
        timeout(Duration::from_millis(millis), call)
    });
    join_all(calls).await;
    for key in &keys {
        b.lock(key).wait(EVENTUALLY).run(|_| async {}).await.unwrap();
    }
}

pub async fn a_waiter_follows_a_crashed_holder(fixture: &Fixture) {
    let crashed = grant(&fixture.backend().await, &fixture.claim(Exclusive, SHORT)).await;
    let guard =
        fixture.manager().await.lock(fixture.key("k")).wait(EVENTUALLY).acquire().await.unwrap();
    assert!(guard.fence() > crashed);
}

pub async fn several_keys_never_deadlock(fixture: &Fixture) {
    let clients = [fixture.manager().await, fixture.manager().await];
    let counters = &[Cell::new(0), Cell::new(0), Cell::new(0)];
    let orders: [&[usize]; 4] = [&[0, 1], &[1, 2], &[2, 0], &[2, 1, 0]];
    let callers = orders.into_iter().zip(clients.iter().cycle()).map(|(order, locks)| async move {
        for _ in 0..5 {
            let keys = order.iter().map(|n| fixture.key(&n.to_string()));
            let body = |_| join_all(order.iter().map(|&n| increment(&counters[n])));
            locks.lock_all(keys).run(body).await.unwrap();
        }
    });
    join_all(callers).await;
    assert_eq!(counters.each_ref().map(Cell::get), [15; 3]);
}

pub async fn several_keys_keep_nothing_on_failure(fixture: &Fixture) {
    let (a, b) = (fixture.manager().await, fixture.manager().await);
    let keys = ["a", "b", "c"].map(|name| fixture.key(name));
    let _middle = a.lock(&keys[1]).acquire().await.unwrap();
    for wait in [Duration::ZERO, SHORT] {
        let error = b.lock_all(&keys).wait(wait).acquire().await.unwrap_err();
        assert!(error.is_busy() && error.key() == Some(&keys[1]), "{error:?}");
        assert!(is_free(&a, &keys[0]).await && is_free(&a, &keys[2]).await);
    }
}

pub async fn a_nested_call_reenters(fixture: &Fixture) {
    let (locks, key) = (&fixture.manager().await, &fixture.key("k"));
    let outer = locks.lock(key).run(|outer| async move {
        let inner = locks.lock(key).wait(Duration::ZERO).run(|inner| async move { inner.fence() });
        assert_eq!(inner.await.unwrap(), outer.fence());
        assert!(!is_free(locks, key).await, "the inner call released the outer's lock");
    });
    outer.await.unwrap();
    assert!(is_free(locks, key).await);
}

pub async fn a_successor_leads_after_a_resignation(fixture: &Fixture) {
    let first = fixture.manager().await.campaign(fixture.key("k"));
    assert!(first.changed().await.unwrap());
    let first_term = first.lease().unwrap().fence();
    let second = fixture.manager().await.campaign(fixture.key("k"));
    assert!(timeout(SHORT, second.changed()).await.is_err(), "two leaders");
    first.resign().await;
    assert!(!first.is_leader());
    assert!(second.changed().await.unwrap());
    assert!(second.lease().unwrap().fence() > first_term);
}

pub async fn blocking_and_lent_bodies_reenter_and_keep_the_lock(fixture: &Fixture) {
    let (locks, rival, key) = (fixture.manager().await, fixture.manager().await, fixture.key("k"));
    let (outer, inner) = (locks.lock(&key), locks.lock(&key).wait(Duration::ZERO));
    let blocking = || {
        outer.run_blocking(|lease| (lease.fence(), lease.scope(inner.run(async |it| it.fence()))))
    };
    let (fence, lent) = tokio::task::spawn_blocking(blocking).await.unwrap().unwrap();
    assert!(rival.lock(&key).try_acquire().await.unwrap().is_none());
    assert_eq!(tokio::spawn(lent).await.unwrap().unwrap().unwrap(), fence);
    assert!(rival.lock(&key).try_acquire().await.unwrap().is_some());
}
