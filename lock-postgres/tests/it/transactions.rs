//! A user's transaction that checks its lease.

use std::time::Duration;

use lock_core::backend::{Acquisition, Claim, Release, Renewal, Revocation};
use lock_core::{LockBackend, Mode};
use lock_postgres::{PostgresBackend, is_stale_lease};
use tokio_postgres::{Client, IsolationLevel, Transaction};

use crate::setup::*;

const LEVELS: [IsolationLevel; 3] =
    [IsolationLevel::ReadCommitted, IsolationLevel::RepeatableRead, IsolationLevel::Serializable];

async fn with_orders() -> (PostgresBackend, Client) {
    let (_, backend, client) = fresh().await;
    client.batch_execute("CREATE TABLE orders ()").await.unwrap();
    (backend, client)
}

/// A transaction that has checked its lease on `key`, and written.
async fn checked<'a>(
    backend: &PostgresBackend,
    client: &'a mut Client,
    level: IsolationLevel,
    (key, fence): (&str, u64),
) -> Transaction<'a> {
    let transaction = client.build_transaction().isolation_level(level).start().await.unwrap();
    backend.table().check_lease(&transaction, key, fence).await.unwrap();
    transaction.batch_execute("INSERT INTO orders DEFAULT VALUES").await.unwrap();
    transaction
}

#[tokio::test]
async fn a_holder_commits_while_its_lease_is_renewed_and_others_queue() {
    let (backend, mut client) = with_orders().await;
    for level in LEVELS {
        let key = format!("\0{level:?}");
        let holder = claim(&key);
        let fence = grant(&backend, &holder).await;
        for _ in 0..2 {
            let transaction = checked(&backend, &mut client, level, (&key, fence)).await;
            assert_eq!(backend.renew(&holder).await.unwrap(), Renewal::Renewed);
            enqueue(&backend, &claim(&key)).await;
            transaction.commit().await.unwrap();
        }
    }
    assert_eq!(count(&client, "orders").await, 6);
    assert_eq!(count(&client, "lock_leases_checks").await, 0);
}

#[tokio::test]
async fn an_open_transaction_delays_no_successor_and_then_cannot_commit() {
    let (backend, mut client) = with_orders().await;
    for (level, queued) in LEVELS.into_iter().flat_map(|level| [(level, false), (level, true)]) {
        let key = format!("{level:?}{queued}");
        let (stale, next) = (claim(&key), claim(&key));
        let fence = grant(&backend, &stale).await;
        let transaction = checked(&backend, &mut client, level, (&key, fence)).await;
        if queued {
            enqueue(&backend, &next).await;
        }
        backend.release(&stale).await.unwrap();
        grant(&backend, &next).await;
        let error = transaction.commit().await.unwrap_err();
        let expected =
            if matches!(level, IsolationLevel::ReadCommitted) { "LK001" } else { "40001" };
        assert_eq!(error.code().unwrap().code(), expected, "{level:?}");

        let retry = client.build_transaction().isolation_level(level).start().await.unwrap();
        assert!(is_stale_lease(
            &backend.table().check_lease(&retry, &key, fence).await.unwrap_err()
        ));
    }
    assert_eq!(count(&client, "orders").await, 0);
}

#[tokio::test]
async fn an_expired_or_revoked_lease_cannot_commit_though_others_share_its_key() {
    let (backend, mut client) = with_orders().await;
    let short = Duration::from_millis(50);
    grant(&backend, &Claim::new("k", Mode::Shared, LONG)).await;
    for revoked in [false, true] {
        let reader = Claim::new("k", Mode::Shared, LONG);
        let fence = grant(&backend, &reader).await;
        let transaction = checked(&backend, &mut client, LEVELS[0], ("k", fence)).await;
        if revoked {
            backend.revoke("k", Revocation::Graceful).await.unwrap();
        } else {
            grant(&backend, &reader.with_ttl(short)).await;
            tokio::time::sleep(short * 2).await;
        }
        assert!(is_stale_lease(&transaction.commit().await.unwrap_err()));
    }
    assert_eq!(count(&client, "orders").await, 0);
}

#[tokio::test]
async fn between_the_last_check_and_the_commit_only_a_change_of_holder_waits() {
    let (backend, mut client) = with_orders().await;
    let [holder, next, other] = ["k", "k", "other"].map(claim);
    let fence = grant(&backend, &holder).await;
    grant(&backend, &other).await;
    let transaction = checked(&backend, &mut client, LEVELS[0], ("k", fence)).await;
    // Runs the commit's check now, which draws that moment out.
    transaction.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await.unwrap();

    let mut release = backend.release(&holder);
    let rest = async {
        assert_eq!(backend.release(&other).await.unwrap(), Release::Released);
        assert_eq!(backend.renew(&holder).await.unwrap(), Renewal::Renewed);
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    tokio::select! {
        biased;
        answer = &mut release => panic!("the key was freed under a commit: {answer:?}"),
        () = rest => drop(release),
    }

    enqueue(&backend, &next).await;
    let mut release = backend.release(&holder);
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut release).await.is_err());
    assert_eq!(backend.renew(&holder).await.unwrap(), Renewal::Renewed);
    transaction.commit().await.unwrap();
    assert_eq!(release.await.unwrap(), Release::Released);
    assert!(matches!(backend.acquire(&next).await, Ok(Acquisition::Granted { .. })));
}
