//! A user's own transaction, under a lease.

use std::pin::pin;
use std::time::Duration;

use lock_core::LockManager;
use lock_mysql::CheckError;
use lock_mysql::mysql_async::TxOpts;
use lock_mysql::mysql_async::prelude::Queryable;
use tokio::time::timeout;

use crate::setup::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_checked_transaction_comes_wholly_before_its_successors_or_not_at_all() {
    let database = database().await;
    let backend = connect(database.url()).await;
    let locks = LockManager::new(backend.clone());
    database.execute("CREATE TABLE sales (n INT)").await.unwrap();
    let (mut a, mut b) = tokio::try_join!(database.connection(), database.connection()).unwrap();

    let first = locks.lock("k").acquire().await.unwrap();
    let mut frozen = a.start_transaction(TxOpts::new()).await.unwrap();
    backend.check_lease(&mut frozen, "k", first.fence()).await.unwrap();
    frozen.query_drop("INSERT INTO sales VALUES (1)").await.unwrap();

    // The open transaction holds up no lock call.
    locks.force_release_now("k").await.unwrap();
    let second = locks.lock("k").acquire().await.unwrap();
    let mut successor = b.start_transaction(TxOpts::new()).await.unwrap();
    {
        let mut check = pin!(backend.check_lease(&mut successor, "k", second.fence()));
        assert!(timeout(Duration::from_millis(300), &mut check).await.is_err(), "it did not wait");
        frozen.commit().await.unwrap();
        check.await.unwrap();
    }
    assert_eq!(successor.query_first("SELECT COUNT(*) FROM sales").await.unwrap(), Some(1));
    successor.commit().await.unwrap();

    let mut late = a.start_transaction(TxOpts::new()).await.unwrap();
    let check = backend.check_lease_with("k", first.fence(), |sql| late.query_drop(sql)).await;
    assert!(matches!(check, Err(CheckError::Stale)), "{check:?}");
    assert_eq!(locks.list("").await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_reader_passes_until_it_is_revoked() {
    let database = database().await;
    let (backend, mut connection) =
        (connect(database.url()).await, database.connection().await.unwrap());
    let locks = LockManager::new(backend.clone());
    let reader = async || locks.lock("k").shared().acquire().await.unwrap();
    let readers = [reader().await, reader().await];
    for reader in readers.iter().rev() {
        backend.check_lease(&mut connection, "k", reader.fence()).await.unwrap();
        locks.force_release_holder("k", reader.fence()).await.unwrap();
        assert!(backend.check_lease(&mut connection, "k", reader.fence()).await.is_err());
    }
}
