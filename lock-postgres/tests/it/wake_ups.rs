//! How waiters learn that their turn has come.

use std::time::Duration;

use lock_core::{LockBackend, LockManager};
use lock_postgres::PostgresBackend;
use lock_testkit::{PgBouncer, Proxy};
use tokio_postgres::Client;

use crate::setup::*;

/// Makes the backend listen on this runtime.
async fn until_listening(backend: &PostgresBackend) {
    let [holder, waiter] = ["warm-up"; 2].map(claim);
    grant(backend, &holder).await;
    eventually("it listens", async || enqueue(backend, &waiter).await).await;
    backend.release(&waiter).await.unwrap();
    backend.release(&holder).await.unwrap();
}

/// Whether a waiter entered on a hand-off. One that asks for itself is granted its whole `ttl`.
/// Its timer can beat the notice, so one try in thirty is enough.
async fn enters_without_asking(holder: &PostgresBackend, waiter: &PostgresBackend) -> bool {
    let locks = LockManager::new(waiter.clone());
    for _ in 0..30 {
        let held = claim("k");
        grant(holder, &held).await;
        let left = locks.lock("k").ttl(LONG).run(|lease| async move { lease.remaining() });
        let left = tokio::spawn(left);
        eventually("it queues", async || !holder.inspect("k").await.unwrap().waiters.is_empty())
            .await;
        holder.release(&held).await.unwrap();
        if left.await.unwrap().unwrap() < LONG / 10 {
            return true;
        }
    }
    false
}

async fn listener(client: &Client) -> i32 {
    let sql = "SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND (query LIKE 'LISTEN%' OR query = '')
        AND application_name = 'lock-postgres' ORDER BY query DESC";
    client.query(sql, &[]).await.unwrap()[0].get(0)
}

#[tokio::test]
async fn a_notification_hands_the_lock_over_even_after_the_listener_was_cut() {
    let (database, holder, client) = fresh().await;
    let waiter = connect(database.url()).await;
    until_listening(&waiter).await;
    let pid = listener(&client).await;
    assert!(enters_without_asking(&holder, &waiter).await);

    client.execute("SELECT pg_terminate_backend($1)", &[&pid]).await.unwrap();
    eventually("it ends", async || sessions(&client, &format!("pid = {pid}")).await == 0).await;
    until_listening(&waiter).await;
    assert!(enters_without_asking(&holder, &waiter).await);
}

#[tokio::test]
async fn a_listening_waiter_does_not_poll() {
    let (database, holder, _) = fresh().await;
    let proxy = Proxy::start(server().await.address()).unwrap();
    let waiter = connect(database.url_via(proxy.address())).await;
    until_listening(&waiter).await;
    grant(&holder, &claim("k")).await;
    let before = proxy.stats().requests_forwarded;
    let error = LockManager::new(waiter).lock("k").wait(Duration::from_secs(3)).acquire().await;
    assert!(error.unwrap_err().is_busy());
    let requests = proxy.stats().requests_forwarded - before;
    assert!(requests <= 20, "{requests} requests");
}

#[tokio::test]
async fn through_pgbouncer_no_notice_is_promised_and_waiters_are_still_handed_the_lock() {
    let (database, _, client) = fresh().await;
    let pooler = PgBouncer::start(server().await).await.unwrap();
    let backend = connect(database.url_via(pooler.address())).await;
    grant(&backend, &claim("taken")).await;
    let waiter = claim("taken");
    for _ in 0..50 {
        assert!(!enqueue(&backend, &waiter).await);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(enters_without_asking(&backend, &backend).await);
    let elsewhere = connect(database.url_via(pooler.address())).await;
    assert!(enters_without_asking(&elsewhere, &backend).await);
    assert_eq!(sessions(&client, "state = 'idle in transaction'").await, 0);
}
