//! The Redis locks that we are measured against.

use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, Script};

use crate::driver::{Lock, Turn};

const TTL: Duration = Duration::from_secs(30);

const RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";

pub(crate) async fn connect(url: &str) -> MultiplexedConnection {
    let address = url
        .into_connection_info()
        .unwrap()
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let config = AsyncConnectionConfig::new().set_response_timeout(Some(TTL));
    let connection =
        Client::open(address).unwrap().get_multiplexed_async_connection_with_config(&config).await;
    connection.unwrap()
}

/// With its default retry settings.
pub(crate) struct Rslock(rslock::LockManager);

impl Rslock {
    pub(crate) fn standalone(url: &str) -> Self {
        Self(rslock::LockManager::new(vec![url]))
    }

    pub(crate) fn cluster(urls: Vec<String>) -> Self {
        Self(rslock::LockManager::new_cluster(urls).unwrap())
    }
}

impl Lock for Rslock {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let lock = self.0.acquire_no_guard(format!("bench:{turn}").as_bytes(), TTL).await.unwrap();
        let entered = turn.work();
        self.0.unlock(&lock).await;
        entered
    }
}

/// rslock's two commands on a cluster, but with its `SET` inside a script. That is the least that
/// a script call for each acquire can cost Redis.
pub(crate) struct Scripted {
    connection: ClusterConnection,
    acquire: Script,
    release: Script,
    /// What each script names beside the lock's key, in the same slot.
    helpers: &'static [&'static str],
}

impl Scripted {
    pub(crate) async fn plain(urls: Vec<String>) -> Self {
        Self::connect(urls, ["", ""], &[]).await
    }

    /// Adds the commands that our stored format needs: a look for waiters, and a token.
    pub(crate) async fn fair_and_fenced(urls: Vec<String>) -> Self {
        let look = "redis.call('EXISTS', KEYS[2])";
        let token = format!("{look} redis.call('GETSET', KEYS[3], redis.call('TIME')[1])");
        Self::connect(urls, [&token, look], &["index", "counter"]).await
    }

    async fn connect(
        urls: Vec<String>,
        [before_acquire, before_release]: [&str; 2],
        helpers: &'static [&'static str],
    ) -> Self {
        let connection = ClusterClient::new(urls).unwrap().get_async_connection().await.unwrap();
        let set = format!("redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', '{}')", TTL.as_millis());
        let acquire = Script::new(&format!("{before_acquire} return {set} and 1 or 0"));
        let release = Script::new(&format!("{before_release} {RELEASE}"));
        Self { connection, acquire, release, helpers }
    }

    async fn run(&self, script: &Script, keys: &[String], token: &[u8]) {
        let mut connection = self.connection.clone();
        assert!(script.key(keys).arg(token).invoke_async::<bool>(&mut connection).await.unwrap());
    }
}

impl Lock for Scripted {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let (tag, token) = (rand::random_range(0..16_384), rand::random::<[u8; 16]>());
        let mut keys = vec![format!("{{{tag}}}bench:{turn}")];
        keys.extend(self.helpers.iter().map(|helper| format!("{{{tag}}}{helper}")));
        self.run(&self.acquire, &keys, &token).await;
        let entered = turn.work();
        self.run(&self.release, &keys, &token).await;
        entered
    }
}

/// `SET NX PX` and a release script on one multiplexed connection, polling each millisecond.
pub(crate) struct ByHand {
    connection: MultiplexedConnection,
    release: Script,
}

impl ByHand {
    pub(crate) async fn connect(url: &str) -> Self {
        Self { connection: connect(url).await, release: Script::new(RELEASE) }
    }
}

impl Lock for ByHand {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let (key, token, mut connection) =
            (format!("bench:{turn}"), rand::random::<[u8; 16]>(), self.connection.clone());
        let mut set = redis::cmd("SET");
        set.arg(&key).arg(&token[..]).arg("NX").arg("PX").arg(TTL.as_millis() as u64);
        while !set.query_async::<bool>(&mut connection).await.unwrap() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let entered = turn.work();
        self.release.key(&key).arg(&token[..]).invoke_async::<()>(&mut connection).await.unwrap();
        entered
    }
}
