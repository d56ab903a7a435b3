//! Clients that hang up, on a real server with real Redis.

use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures_util::stream;
use lock_core::LockManager;
use lock_redis::RedisBackend;
use lock_testkit::RedisServer;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use super::*;

async fn until(locks: &LockManager, key: &str, holders_and_waiters: (usize, usize)) {
    lock_testkit::eventually("the key has those holders and waiters", async || {
        let info = locks.inspect(key).await.unwrap();
        (info.holders.len(), info.waiters.len()) == holders_and_waiters
    })
    .await;
}

#[tokio::test]
async fn a_client_that_disconnects_frees_its_lock_and_its_place() {
    let redis = RedisServer::start().await.unwrap();
    let locks = LockManager::new(RedisBackend::connect(redis.url()).await.unwrap());
    let endless = async || Body::from_stream(stream::pending::<Result<String, Infallible>>());
    let app = Router::new()
        .route("/handler", get(pending::<()>))
        .route("/stream", get(endless))
        .layer(by_path(locks.clone()).ttl(Duration::from_mins(10)).wait(Duration::MAX));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());

    for key in ["handler", "stream"] {
        let mut clients = Vec::new();
        for waiters in 0..2 {
            let mut client = TcpStream::connect(address).await.unwrap();
            let head = format!("GET /{key} HTTP/1.1\r\nhost: test\r\n\r\n");
            client.write_all(head.as_bytes()).await.unwrap();
            clients.push(client);
            until(&locks, key, (1, waiters)).await;
        }
        for holders in [1, 0] {
            clients.pop();
            until(&locks, key, (holders, 0)).await;
        }
    }
}
