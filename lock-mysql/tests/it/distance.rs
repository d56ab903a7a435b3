//! A healthy server a round trip away, under default settings. `LOCK_TEST_SCALE` multiplies sizes.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::LockManager;
use lock_mysql::MySqlBackend;
use lock_testkit::{MySqlDatabase, Proxy};
use tokio::sync::Semaphore;

use crate::crowds::{Arrival, Kind, serve};
use crate::scenarios::steps::*;
use crate::setup::{database, server};

/// A crowd has hundreds of threads and sessions, so few run at a time.
static TURNS: Semaphore = Semaphore::const_new(3);

/// A database past its first grace, a proxy in front of it, and a client beside it.
pub(crate) struct Site {
    pub(crate) database: MySqlDatabase,
    pub(crate) proxy: Proxy,
    pub(crate) near: LockManager,
}

impl Site {
    pub(crate) const WRITES_PER_REQUEST: u64 = 1;

    pub(crate) async fn start() -> Self {
        let database = database().await;
        let near = LockManager::new(backend(database.url()).await);
        near.lock("warm").run(|_| async {}).await.unwrap();
        Self { database, proxy: Proxy::start(server().await.address()).unwrap(), near }
    }

    pub(crate) fn distant_url(&self) -> String {
        self.database.url_via(self.proxy.address())
    }

    /// A new client behind the proxy.
    pub(crate) async fn distant(&self) -> LockManager {
        LockManager::new(backend(self.distant_url()).await)
    }
}

pub(crate) async fn backend(url: String) -> MySqlBackend {
    MySqlBackend::connect(url).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; .ci/run runs it"]
async fn many_short_leases_are_kept() {
    let site = Site::start().await;
    let (locks, ttl) = (site.distant().await, Duration::from_secs(1));
    set_round_trip(&site.proxy, 100);
    keep(&hold(&locks, "", 100 * scale(), ttl).await, ttl * 4).await;
}

/// Each client has a backend and a manager of its own, as a process would.
async fn serves_a_crowd(kind: Kind, arrival: Arrival) {
    let (_turn, site) = (TURNS.acquire().await.unwrap(), Site::start().await);
    let clients = join_all((0..20 * scale()).map(|_| site.distant())).await;
    set_round_trip(&site.proxy, 50);
    let (queue, order) = serve(&clients, &site.near, kind, arrival).await;
    queue.drains_in(&order).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn staggered_writers_are_served_in_order() {
    serves_a_crowd(Kind::Writers, Arrival::Staggered).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn simultaneous_readers_are_served_in_order() {
    serves_a_crowd(Kind::Readers, Arrival::AtOnce).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn simultaneous_permit_holders_are_served_in_order() {
    serves_a_crowd(Kind::PermitHolders, Arrival::AtOnce).await;
}
