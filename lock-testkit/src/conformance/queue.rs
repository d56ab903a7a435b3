//! The fair queue.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lock_core::Mode::Exclusive;

use super::fixture::Fixture;
use super::steps::{EVENTUALLY, LONG, SHORT, enqueue, grant, is_busy, is_free};

pub async fn waiters_enter_in_arrival_order(fixture: &Fixture) {
    let clients = [fixture.manager().await, fixture.manager().await, fixture.manager().await];
    let key = fixture.key("k");
    let holder = clients[0].lock(&key).acquire().await.unwrap();
    let entered = Arc::new(Mutex::new(Vec::new()));
    let mut waiters = Vec::new();
    for (n, locks) in clients.iter().cycle().take(9).enumerate() {
        let entered = Arc::clone(&entered);
        waiters.push(tokio::spawn(
            locks.lock(&key).run(move |_| async move { entered.lock().unwrap().push(n) }),
        ));
        fixture.until_waiting(n + 1).await;
    }
    holder.release().await.unwrap();
    for waiter in waiters {
        waiter.await.unwrap().unwrap();
    }
    assert_eq!(*entered.lock().unwrap(), Vec::from_iter(0..9));
}

pub async fn a_newcomer_does_not_pass_the_queue(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let [holder, waiter, newcomer] = [(); 3].map(|()| fixture.claim(Exclusive, LONG));
    let first = grant(&backend, &holder).await;
    enqueue(&backend, &waiter, LONG).await;

    // A repeated acquire restarts the lease, so the holder now expires instead of releasing.
    grant(&backend, &holder.with_ttl(SHORT)).await;
    fixture.outlast(SHORT).await;
    assert!(is_busy(&backend, &newcomer).await);
    assert!(grant(&backend, &waiter).await > first);
}

pub async fn a_waiter_that_gives_up_leaves_the_queue(fixture: &Fixture) {
    let (locks, key) = (fixture.manager().await, fixture.key("k"));
    let holder = locks.lock(&key).acquire().await.unwrap();
    assert!(locks.lock(&key).wait(SHORT).acquire().await.unwrap_err().is_busy());

    let (backend, waiter) = (fixture.backend().await, fixture.claim(Exclusive, LONG));
    enqueue(&backend, &waiter, LONG).await;
    backend.release(&waiter).await.unwrap();
    holder.release().await.unwrap();
    assert!(is_free(&locks, &key).await, "the key went to a waiter that had left");
}

pub async fn dead_waiters_cost_one_short_delay(fixture: &Fixture) {
    let (backend, locks) = (fixture.backend().await, fixture.manager().await);
    let holder = locks.lock(fixture.key("k")).acquire().await.unwrap();
    let place = Duration::from_secs(2);
    let queued = Instant::now();
    for _ in 0..20 {
        enqueue(&backend, &fixture.claim(Exclusive, LONG), place).await;
    }
    holder.release().await.unwrap();
    // Twenty places in turn would take 40 s, and one dead waiter's `ttl` 60 s.
    let _live = locks.lock(fixture.key("k")).wait(EVENTUALLY).acquire().await.unwrap();
    assert!(queued.elapsed() >= place.mul_f64(0.99), "the live waiter passed the queue");
}

pub async fn a_lapsed_place_goes_to_the_back(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let [holder, frozen, awake] = [(); 3].map(|()| fixture.claim(Exclusive, LONG));
    grant(&backend, &holder).await;
    let old_ticket = enqueue(&backend, &frozen, SHORT).await;
    enqueue(&backend, &awake, LONG).await;
    fixture.outlast(SHORT).await;
    assert_ne!(enqueue(&backend, &frozen, LONG).await, old_ticket);
    backend.release(&holder).await.unwrap();
    grant(&backend, &awake).await;
}

pub async fn a_presented_ticket_regains_its_position(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let [holder, stalled, behind] = [(); 3].map(|()| fixture.claim(Exclusive, LONG));
    grant(&backend, &holder).await;
    let ticket = enqueue(&backend, &stalled, SHORT).await;
    enqueue(&backend, &behind, LONG).await;
    fixture.outlast(SHORT).await;
    let regained = enqueue(&backend, &stalled.with_ticket(Some(ticket)), LONG).await == ticket;
    assert_eq!(regained, fixture.regains_places, "the ticket against the fixture");
    backend.release(&holder).await.unwrap();
    grant(&backend, if regained { &stalled } else { &behind }).await;
}

pub async fn wait_free_returns_when_the_holder_has_finished(fixture: &Fixture) {
    let (a, b, key) = (fixture.manager().await, fixture.manager().await, fixture.key("k"));
    b.lock(&key).wait(Duration::ZERO).wait_free().await.unwrap();
    let holder = a.lock(&key).acquire().await.unwrap();
    assert!(b.lock(&key).wait(Duration::ZERO).wait_free().await.unwrap_err().is_busy());

    let observer = tokio::spawn(b.lock(&key).wait_free());
    fixture.until_waiting(1).await;
    let successor = tokio::spawn(a.lock(&key).acquire());
    fixture.until_waiting(2).await;
    assert!(!observer.is_finished());
    holder.release().await.unwrap();
    let _successor = successor.await.unwrap().unwrap();
    observer.await.unwrap().expect("the key was never free, but the holder did finish");
}
