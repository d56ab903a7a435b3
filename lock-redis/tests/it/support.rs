//! What the tests share.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lock_core::{LockError, LockManager};
use lock_redis::RedisBackend;
use lock_testkit::{Proxy, RedisServer, RedisServerBuilder};
use redis::FromRedisValue;
use redis::aio::MultiplexedConnection;

/// A lease that no test outlasts: a lock that frees sooner was released.
pub(crate) const LONG: Duration = Duration::from_secs(300);

/// A lease that tests outlast. Its renewals have a second to spare on a busy machine.
pub(crate) const TTL: Duration = Duration::from_millis(1500);

/// How long a test waits for something that should happen at once.
pub(crate) const SOON: Duration = Duration::from_secs(20);

/// One server and two clients: `a` through a proxy, and `b` directly.
pub(crate) struct Rig {
    pub(crate) server: RedisServer,
    pub(crate) proxy: Proxy,
    pub(crate) a: LockManager,
    pub(crate) b: LockManager,
    pub(crate) admin: Admin,
}

impl Rig {
    pub(crate) async fn start() -> Self {
        Self::on(RedisServer::builder()).await
    }

    pub(crate) async fn on(server: RedisServerBuilder) -> Self {
        let server = server.start().await.unwrap();
        let proxy = Proxy::start(server.address()).unwrap();
        let (a, b) =
            (manager(&server.url_via(proxy.address())).await, manager(&server.url()).await);
        // Caches the script, so that a call is one request.
        a.lock("warm").run(|_| async {}).await.unwrap();
        Self { admin: Admin(server.connection().await.unwrap()), server, proxy, a, b }
    }
}

pub(crate) async fn manager(url: &str) -> LockManager {
    LockManager::builder(RedisBackend::connect(url).await.unwrap()).ttl(LONG).wait(SOON).build()
}

/// The URL with the restart grace that users get.
pub(crate) fn with_grace(url: &str) -> String {
    url.replace("?restart_grace=0s", "")
}

#[derive(Clone)]
pub(crate) struct Admin(pub(crate) MultiplexedConnection);

impl Admin {
    /// Runs a command whose words are separated by spaces.
    pub(crate) async fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<&str> = command.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query_async(&mut self.0.clone()).await.expect(command)
    }

    pub(crate) async fn run(&self, command: &str) {
        self.ask::<redis::Value>(command).await;
    }

    pub(crate) async fn has(&self, key: &str) -> bool {
        self.ask(&format!("EXISTS lock:{key}")).await
    }

    /// Every key but the token counter.
    pub(crate) async fn keys(&self) -> Vec<String> {
        let names: Vec<Vec<u8>> = self.ask("KEYS *").await;
        let mut names: Vec<String> =
            names.iter().map(|name| name.escape_ascii().to_string()).collect();
        names.retain(|name| !name.contains("\\xfffence"));
        names.sort();
        names
    }

    pub(crate) async fn until_empty(&self) {
        eventually("no key is left", async || self.keys().await.is_empty()).await;
    }

    /// A number from INFO, by the text that comes before it.
    pub(crate) async fn figure(&self, before: &str) -> u64 {
        let info: String = self.ask("INFO all").await;
        let digits = info
            .split_once(before)
            .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
        digits.map_or(0, |digits| digits.parse().unwrap())
    }

    pub(crate) async fn script_calls(&self) -> u64 {
        self.figure("cmdstat_evalsha:calls=").await
    }
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < SOON, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub(crate) async fn until_waiting(locks: &LockManager, key: &str, waiters: usize) {
    eventually("the waiters queue", async || {
        locks.inspect(key).await.unwrap().waiters.len() == waiters
    })
    .await;
}

/// The cause of a `Backend` error.
#[track_caller]
pub(crate) fn cause<T: Debug>(result: Result<T, LockError>) -> String {
    match result {
        Err(LockError::Backend { source, .. }) => source.to_string(),
        other => panic!("expected a backend error, got {other:?}"),
    }
}

/// Shows whether a body is still alive.
#[derive(Clone, Default)]
pub(crate) struct Presence(Arc<AtomicBool>);

impl Presence {
    pub(crate) fn is_inside(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// A body that runs until it is dropped.
    pub(crate) async fn stay(self) {
        struct Leave(Presence);
        impl Drop for Leave {
            fn drop(&mut self) {
                self.0.0.store(false, Ordering::SeqCst);
            }
        }
        self.0.store(true, Ordering::SeqCst);
        let _leave = Leave(self);
        std::future::pending().await
    }

    /// Starts a call that stays inside `key`, and waits until it has entered.
    pub(crate) async fn enter(
        request: lock_core::LockRequest,
    ) -> (Self, tokio::task::JoinHandle<Result<(), LockError>>) {
        let presence = Self::default();
        let body = presence.clone();
        let call = tokio::spawn(request.run(|_| body.stay()));
        eventually("the body starts", async || presence.is_inside()).await;
        (presence, call)
    }
}
