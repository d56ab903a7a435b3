//! What survives `kill -9` of the server, and the loss of its counter.

use std::time::Duration;

use lock_core::{HolderState, LockBackend, LockManager};
use lock_postgres::PostgresBackend;
use lock_testkit::PostgresServer;

use crate::setup::*;

/// Each write is the last before a crash, since any later durable one would carry it along.
#[tokio::test]
async fn what_was_acknowledged_is_durable_under_asynchronous_commit() {
    let server = PostgresServer::builder().setting("synchronous_commit", "off");
    let server = server.setting("wal_writer_delay", "10s").start().await.unwrap();
    let crash = async || -> PostgresBackend {
        server.restart().await.unwrap();
        connect(server.url()).await
    };
    let holder_in = async |backend: &PostgresBackend| {
        backend.inspect("k").await.unwrap().holders.pop().expect("the holder was forgotten")
    };
    let (first, second) = (claim("k"), claim("k"));
    connect(server.url()).await;
    server.database().connection().await.unwrap().batch_execute("CHECKPOINT").await.unwrap();

    let fence = grant(&connect(server.url()).await, &first).await;
    let backend = crash().await;
    assert_eq!(holder_in(&backend).await.fence, Some(fence));

    backend.renew(&first.with_ttl(LONG * 10)).await.unwrap();
    let backend = crash().await;
    assert!(holder_in(&backend).await.time_left.unwrap() > LONG);

    enqueue(&backend, &second).await;
    backend.release(&first).await.unwrap();
    let backend = crash().await;
    let handed = holder_in(&backend).await.fence.unwrap();
    assert!(handed > fence);

    backend.release(&second.with_min_hold(LONG)).await.unwrap();
    let backend = crash().await;
    assert_eq!(holder_in(&backend).await.state, HolderState::Lingering);
    assert!(grant(&backend, &claim("other")).await > handed);
}

#[tokio::test]
async fn a_held_lock_survives_a_restart_and_passes_to_its_waiter() {
    let server = PostgresServer::start().await.unwrap();
    let manager = async || LockManager::builder(connect(server.url()).await).store_timeout(LONG);
    let (a, b) = (manager().await.build(), manager().await.build());
    let guard = a.lock("k").ttl(Duration::from_secs(9)).acquire().await.unwrap();
    let waiter = tokio::spawn(b.lock("k").wait(LONG).acquire());
    eventually("it queues", async || a.inspect("k").await.unwrap().waiters.len() == 1).await;

    server.restart().await.unwrap();
    let left = guard.lease().remaining();
    eventually("it is renewed", async || guard.lease().remaining() > left).await;
    assert!(guard.is_held() && !waiter.is_finished());
    let fence = guard.fence();
    guard.release().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().fence() > fence);
}

#[tokio::test]
async fn tokens_rise_after_the_sequence_is_set_back() {
    let (_, backend, client) = fresh().await;
    let set_back = async || client.batch_execute("SELECT setval('lock_leases_tokens', 1)").await;
    let [first, second, third] = ["k"; 3].map(claim);
    let mut fences = vec![grant(&backend, &first).await];
    backend.release(&first).await.unwrap();
    set_back().await.unwrap();
    fences.push(grant(&backend, &second).await);
    enqueue(&backend, &third).await;
    set_back().await.unwrap();
    backend.release(&second).await.unwrap();
    fences.push(grant(&backend, &third).await);
    assert!(fences.is_sorted_by(|earlier, later| earlier < later), "{fences:?}");
}
