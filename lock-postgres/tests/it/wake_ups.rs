//! How waiters learn that their turn has come.

use std::time::Duration;

use lock_core::backend::Claim;
use lock_core::{LockBackend, LockManager};
use lock_postgres::PostgresBackend;
use lock_testkit::{PgBouncer, Proxy};
use tokio_postgres::Client;

use crate::setup::*;

/// Keeps a place, and says whether other processes would notify it.
pub(crate) async fn is_listening(
    backend: &PostgresBackend,
    waiter: &Claim,
    client: &Client,
) -> bool {
    enqueue(backend, waiter).await;
    count(client, r#"lock_leases WHERE encode(body, 'escape') ~ '"listening": *true'"#).await > 0
}

/// Makes the backend listen on this runtime.
async fn until_listening(backend: &PostgresBackend, client: &Client) {
    let [holder, waiter] = ["warm-up"; 2].map(claim);
    grant(backend, &holder).await;
    eventually("it listens", async || is_listening(backend, &waiter, client).await).await;
    backend.release(&waiter).await.unwrap();
    backend.release(&holder).await.unwrap();
}

const WAIT: Duration = Duration::from_millis(500);
const MARGIN: Duration = Duration::from_millis(700);

/// Whether a waiter entered on a hand-off. One that asks for itself has a lease that has only just begun.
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
        tokio::time::sleep(WAIT).await;
        holder.release(&held).await.unwrap();
        if left.await.unwrap().unwrap() < LONG - MARGIN - WAIT {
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
    until_listening(&waiter, &client).await;
    let pid = listener(&client).await;
    assert!(enters_without_asking(&holder, &waiter).await);

    client.execute("SELECT pg_terminate_backend($1)", &[&pid]).await.unwrap();
    eventually("it ends", async || sessions(&client, &format!("pid = {pid}")).await == 0).await;
    until_listening(&waiter, &client).await;
    assert!(enters_without_asking(&holder, &waiter).await);
}

#[tokio::test]
async fn a_listening_waiter_does_not_poll() {
    let (database, holder, client) = fresh().await;
    let proxy = Proxy::start(server().await.address()).unwrap();
    let waiter = connect(database.url_via(proxy.address())).await;
    until_listening(&waiter, &client).await;
    grant(&holder, &claim("k")).await;
    let before = proxy.stats().requests_forwarded;
    let error = LockManager::new(waiter).lock("k").wait(Duration::from_secs(3)).acquire().await;
    assert!(error.unwrap_err().is_busy());
    let requests = proxy.stats().requests_forwarded - before;
    assert!(requests <= 20, "{requests} requests");
}

#[tokio::test]
async fn through_pgbouncer_nobody_listens_and_waiters_are_still_handed_the_lock() {
    let (database, _, client) = fresh().await;
    let pooler = PgBouncer::start(server().await).await.unwrap();
    let backend = connect(database.url_via(pooler.address())).await;
    grant(&backend, &claim("taken")).await;
    let waiter = claim("taken");
    for _ in 0..50 {
        assert!(!is_listening(&backend, &waiter, &client).await);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(enters_without_asking(&backend, &backend).await);
    let elsewhere = connect(database.url_via(pooler.address())).await;
    assert!(enters_without_asking(&elsewhere, &backend).await);
    assert_eq!(sessions(&client, "state = 'idle in transaction'").await, 0);
}
