//! A transaction that commits only under its lease.
//!
//! Run `cargo run -p lock-postgres --example checked_transaction`. It uses the server in
//! `DATABASE_URL`, or else starts a throw-away one.

use std::error::Error;

use lock_core::{LockManager, OnLost, distributed_lock};
use lock_postgres::tokio_postgres::{self, Client, NoTls};
use lock_postgres::{LeaseTable, PostgresBackend, is_stale_lease};
use lock_testkit::PostgresServer;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[distributed_lock(key = "order:{id}", lease = lease)]
async fn ship(client: &mut Client, id: i32) -> Result<()> {
    let transaction = client.transaction().await?;
    LeaseTable::default().check_lease(&transaction, &format!("order:{id}"), lease.fence()).await?;
    transaction.execute("INSERT INTO shipments VALUES ($1)", &[&id]).await?;
    // The lock is released when the function returns, so the commit belongs inside it.
    Ok(transaction.commit().await?)
}

/// Loses its lock after the check and carries on, as a process would after a long freeze.
async fn ship_too_late(locks: &LockManager, client: &mut Client) -> Result<()> {
    let request = locks.lock("order:8").on_lost(OnLost::Finish);
    let body = async |lease: lock_core::Lease| {
        let transaction = client.transaction().await?;
        LeaseTable::default().check_lease(&transaction, "order:8", lease.fence()).await?;
        transaction.execute("INSERT INTO shipments VALUES (8)", &[]).await?;
        locks.force_release_now("order:8").await?;
        Ok(transaction.commit().await?)
    };
    request.run(body).await?
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut throw_away = None;
    let url = match std::env::var("DATABASE_URL") {
        Ok(url) => url,
        Err(_) => throw_away.insert(PostgresServer::start().await?).url(),
    };
    let locks = LockManager::new(PostgresBackend::connect(&url).await?);
    let (mut client, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    client.batch_execute("CREATE TEMPORARY TABLE shipments (id int)").await?;

    locks.scope(ship(&mut client, 7)).await?;
    println!("order 7: committed");

    let refusal =
        ship_too_late(&locks, &mut client).await.err().ok_or("a stale holder committed")?;
    if !refusal.downcast_ref().is_some_and(is_stale_lease) {
        return Err(refusal);
    }
    println!("order 8: the server refused the stale holder's commit");

    let shipped: Vec<i32> = client.query_scalar("SELECT id FROM shipments", &[]).await?;
    println!("shipped: {shipped:?}");
    Ok(())
}
