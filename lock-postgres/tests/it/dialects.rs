//! Addresses as psql and ORMs spell them.

use lock_core::LockBackend;
use lock_postgres::PostgresBackend;

use crate::setup::*;

#[tokio::test]
async fn each_spelling_reaches_the_same_locks() {
    let (database, address) = (database().await, server().await.address());
    let url = database.url();
    grant(&connect(url.clone()).await, &claim("k")).await;
    let elsewhere = url.replace(&address.to_string(), "127.0.0.2:1");
    let (_, rest) = url.split_once("://").unwrap();
    for spelling in [
        format!("POSTGRES://{rest}"),
        format!("postgresql+asyncpg://{rest}?ssl=false&prepared_statement_cache_size=0"),
        format!("{url}?pgbouncer=true&schema=billing&connection_limit=1"),
        format!("{url}?keepalives_count=3&gssencmode=disable&client_encoding=UTF8"),
        format!("{elsewhere}?host={}&port={}", address.ip(), address.port()),
    ] {
        let holders = connect(spelling.clone()).await.inspect("k").await.unwrap().holders;
        assert_eq!(holders.len(), 1, "{spelling}");
    }
}

#[test]
fn an_option_that_cannot_be_honoured_is_named() {
    for option in ["gssencmode=require", "service=shop", "sslpassword=hunter2", "replication=true"]
    {
        let error = PostgresBackend::builder(format!("postgres://db/shop?{option}")).connect_lazy();
        let (error, (name, _)) = (error.unwrap_err().to_string(), option.split_once('=').unwrap());
        assert!(error.contains(&format!("`{name}`")) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_table_that_was_restored_without_its_comment_gets_the_cure() {
    let database = database().await;
    connect(database.url()).await;
    let admin = database.connection().await.unwrap();
    admin.batch_execute("COMMENT ON TABLE lock_leases IS NULL").await.unwrap();
    let error = PostgresBackend::connect(database.url()).await.unwrap_err().to_string();
    admin.batch_execute(error.split_once("run: ").unwrap().1).await.unwrap();
    grant(&connect(database.url()).await, &claim("k")).await;
}
