//! What the tests share.

use std::cell::RefCell;
use std::fmt::Debug;
use std::time::Duration;

use lock_core::{LockError, LockGuard, LockManager, LossReason};
use lock_redis::RedisBackend;
pub(crate) use lock_testkit::{Occupant, eventually};
use lock_testkit::{Proxy, RedisServer, RedisServerBuilder};
use redis::FromRedisValue;
use redis::aio::MultiplexedConnection;

/// A lease that no test outlasts: a lock that frees sooner was released.
pub(crate) const LONG: Duration = Duration::from_mins(5);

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
    url.replace("?restart_grace=0s&", "?").replace("?restart_grace=0s", "")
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

    /// Every key but the token counter and the marker.
    pub(crate) async fn keys(&self) -> Vec<String> {
        let names: Vec<Vec<u8>> = self.ask("KEYS *").await;
        let mut names: Vec<String> =
            names.iter().map(|name| name.escape_ascii().to_string()).collect();
        names.retain(|name| !name.contains("\\xfffence") && !name.contains("\\xffserver"));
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
        self.figure("cmdstat_evalsha:calls=").await + self.figure("cmdstat_eval:calls=").await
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

/// A manager with the graces that users get, which connects on its first call.
pub(crate) fn newcomer(url: &str) -> LockManager {
    let backend = RedisBackend::builder(with_grace(url)).connect_lazy().unwrap();
    LockManager::builder(backend).wait(SOON * 2).build()
}

/// Requires that `rival` gets "k", and that `holder` has been stopped by then.
pub(crate) async fn succeeds(holder: &Occupant, rival: &LockManager) -> LockGuard {
    let taken = RefCell::new(None);
    eventually("the rival enters", async || {
        taken.replace(rival.lock("k").acquire().await.ok());
        taken.borrow().is_some()
    })
    .await;
    assert!(!holder.is_inside(), "two bodies at once");
    taken.take().unwrap()
}

#[track_caller]
pub(crate) fn reason(error: LockError) -> LossReason {
    match error {
        LockError::Lost { reason, finished: false, .. } => reason,
        other => panic!("expected a stopped body, got {other:?}"),
    }
}
