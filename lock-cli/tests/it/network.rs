//! A PostgreSQL server that is short of connections, and a network that forgets them.

use std::time::Instant;

use futures_util::future::join_all;
use lock_postgres::PostgresBackend;
use lock_testkit::{PostgresServer, Proxy, eventually};
use tokio::io::AsyncWriteExt;

use super::*;

fn scale() -> usize {
    std::env::var("LOCK_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// A holder whose command runs until [`let_finish`] is called.
async fn holder(url: &str, options: &str) -> Running {
    let mut holder = Running::start(url, options, "echo started; read line");
    assert_eq!(holder.line().await.unwrap(), "started");
    holder
}

async fn let_finish(mut holder: Running) {
    // A command that was stopped reads nothing, which the status then shows.
    let _ = holder.child.stdin.as_mut().unwrap().write_all(b"\n").await;
    assert_eq!(holder.status().await, Some(0));
}

#[tokio::test]
async fn a_holder_finishes_though_waiters_take_every_other_connection() {
    const TTL: Duration = Duration::from_secs(6);
    let allowed = 8 * scale();
    let server = PostgresServer::builder().setting("fsync", "off");
    let server = server.setting("max_connections", allowed).start().await.unwrap();
    let mut holder = holder(&server.url(), &format!("--ttl {}s", TTL.as_secs())).await;
    let began = Instant::now();
    let wait = || lockctl(&server.url(), "run k -- true").stderr(Stdio::null()).spawn().unwrap();
    let _waiters: Vec<Child> = (0..allowed).map(|_| wait()).collect();
    eventually("the server is full", async || server.log().contains("too many clients")).await;

    // A waiter that was turned away leaves room, which another application takes.
    let mut others = Vec::new();
    while began.elapsed() < TTL * 4 / 3 && holder.child.try_wait().unwrap().is_none() {
        match server.database().connection().await {
            Ok(connection) => others.push(connection),
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
    let_finish(holder).await;
}

/// A holder of "k" behind a NAT, 150 ms from the server.
struct BehindNat {
    holder: Running,
    locks: LockManager,
    nat: Proxy,
    old_links: Proxy,
    server: PostgresServer,
}

impl BehindNat {
    const TTL: Duration = Duration::from_secs(15);

    async fn start() -> Self {
        let server = PostgresServer::builder().setting("fsync", "off").start().await.unwrap();
        let locks = LockManager::new(PostgresBackend::connect(server.url()).await.unwrap());
        let old_links = Proxy::start(server.address()).unwrap();
        let nat = Proxy::start(old_links.address()).unwrap();
        nat.delay(Duration::from_millis(75));
        let url = server.database().url_via(nat.address());
        let holder = holder(&url, &format!("--ttl {}s", Self::TTL.as_secs())).await;
        Self { holder, locks, nat, old_links, server }
    }

    /// Silences the present connections. New ones work.
    fn forget(&self) {
        self.nat.set_upstream(self.server.address());
        self.old_links.go_silent();
    }

    async fn until_renewed(&self) {
        eventually("the lease is renewed", async || {
            let holder = self.locks.inspect("k").await.unwrap().holders.remove(0);
            holder.age.unwrap() + holder.time_left.unwrap() > Self::TTL + Duration::from_secs(1)
        })
        .await;
    }

    async fn leaves_the_key_free(self) {
        let_finish(self.holder).await;
        let lock = self.locks.inspect("k").await.unwrap();
        assert!(lock.is_free(), "still taken for {:?}", lock.holders[0].time_left);
    }
}

#[tokio::test]
async fn the_key_is_free_at_exit_though_an_idle_link_was_forgotten() {
    join_all((0..scale()).map(async |_| {
        let run = BehindNat::start().await;
        run.forget();
        // After a renewal, only the links that have been idle are still dead.
        run.until_renewed().await;
        run.leaves_the_key_free().await;
    }))
    .await;
}

#[tokio::test]
async fn the_key_is_free_at_exit_though_every_link_was_forgotten() {
    join_all((0..scale()).map(async |_| {
        let run = BehindNat::start().await;
        // By then the watchdog has its connections too.
        run.until_renewed().await;
        run.forget();
        run.leaves_the_key_free().await;
    }))
    .await;
}
