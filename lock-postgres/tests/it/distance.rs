//! A healthy server a round trip away, under default settings. `LOCK_TEST_SCALE` multiplies sizes.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::LockManager;
use lock_postgres::PostgresBackend;
use lock_testkit::{PgBouncer, PostgresDatabase, PostgresServer, Proxy, eventually};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};
use tokio::time::sleep;

use crate::crowds::{Arrival, Kind, serve};
use crate::scenarios::steps::*;
use crate::setup::server;

/// A crowd has hundreds of threads and sessions, so one runs at a time, on their own server.
static TURNS: Semaphore = Semaphore::const_new(1);

/// A database past its first grace, a proxy in front of it, and a client beside it.
pub(crate) struct Site {
    pub(crate) database: PostgresDatabase,
    pub(crate) proxy: Proxy,
    pub(crate) near: LockManager,
}

impl Site {
    pub(crate) const WRITES_PER_REQUEST: u64 = 1;

    pub(crate) async fn start() -> Self {
        Self::on(server().await).await
    }

    pub(crate) async fn on(server: &PostgresServer) -> Self {
        let database = server.create_database().await.unwrap();
        let near = LockManager::new(backend(database.url()).await);
        near.lock("warm").run(|_| async {}).await.unwrap();
        Self { database, proxy: Proxy::start(server.address()).unwrap(), near }
    }

    pub(crate) fn distant_url(&self) -> String {
        self.database.url_via(self.proxy.address())
    }

    /// A new client behind the proxy.
    pub(crate) async fn distant(&self) -> LockManager {
        LockManager::new(backend(self.distant_url()).await)
    }
}

pub(crate) async fn backend(url: String) -> PostgresBackend {
    PostgresBackend::connect(url).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; .ci/run runs it"]
async fn many_short_leases_are_kept() {
    let site = Site::start().await;
    let (locks, ttl) = (site.distant().await, Duration::from_secs(1));
    set_round_trip(&site.proxy, 100);
    keep(&hold(&locks, "", 250 * scale(), ttl).await, ttl * 4).await;
}

/// The whole rule would give the row a new random revision, and a renewal only adds one.
#[tokio::test(flavor = "multi_thread")]
async fn a_grant_that_comes_late_is_confirmed_by_a_plain_renewal() {
    let site = Site::start().await;
    let (locks, admin) = (site.distant().await, site.database.connection().await.unwrap());
    let row = async || {
        let row = admin.query_opt("SELECT revision, fence FROM lock_leases WHERE key = 'k'", &[]);
        row.await.unwrap().map(|row| (row.get::<_, i64>(0), row.get::<_, i64>(1) as u64))
    };
    locks.lock("warm").run(|_| async {}).await.unwrap();
    site.proxy.delay_replies(Duration::from_millis(1200));
    let (guard, (revision, fence)) = tokio::join!(locks.lock("k").acquire(), async {
        eventually("the key is granted", async || row().await.is_some()).await;
        row().await.unwrap()
    });
    assert_eq!(
        (guard.as_ref().unwrap().fence(), row().await),
        (fence, Some((revision + 1, fence)))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_is_renewed_though_the_server_admits_no_new_connection() {
    let site = Site::start().await;
    let admin = server().await.database().connection().await.unwrap();
    let close = format!("ALTER DATABASE {} ALLOW_CONNECTIONS false", site.database.name());
    set_round_trip(&site.proxy, 50);
    let guards = hold(&site.distant().await, "", 1, SHORT).await;
    admin.batch_execute(&close).await.unwrap();
    keep(&guards, SHORT * 3).await;
}

#[derive(Clone, Copy)]
enum Route {
    Direct,
    Pooled,
}

/// Clients 50 ms from the server. Each has a backend and a manager of its own, as a process would.
struct Crowd {
    site: Site,
    clients: Vec<LockManager>,
    _routes: Vec<(Proxy, Option<PgBouncer>)>,
    _turn: SemaphorePermit<'static>,
}

impl Crowd {
    async fn gather(route: Route) -> Self {
        // The test kit's pooler admits 500 connections.
        const FOR_EACH_ROUTE: usize = 50;
        static SERVER: OnceCell<PostgresServer> = OnceCell::const_new();

        let (turn, size) = (TURNS.acquire().await.unwrap(), 20 * scale());
        let builder = PostgresServer::builder().setting("fsync", "off");
        let builder = builder.setting("max_connections", 3 * (size + 5) * 5);
        let server = SERVER.get_or_init(async || builder.start().await.unwrap()).await;
        let site = Site::on(server).await;
        let (mut clients, mut routes) = (Vec::new(), Vec::new());
        while clients.len() < size {
            let pooler = match route {
                Route::Direct => None,
                Route::Pooled => Some(PgBouncer::start(server).await.unwrap()),
            };
            let upstream = pooler.as_ref().map_or(server.address(), PgBouncer::address);
            let proxy = Proxy::start(upstream).unwrap();
            let connect =
                async |_| LockManager::new(backend(site.database.url_via(proxy.address())).await);
            clients.extend(join_all((clients.len()..size).take(FOR_EACH_ROUTE).map(connect)).await);
            set_round_trip(&proxy, 50);
            routes.push((proxy, pooler));
        }
        Self { site, clients, _routes: routes, _turn: turn }
    }
}

async fn serves_a_crowd(kind: Kind, arrival: Arrival, route: Route) {
    let crowd = Crowd::gather(route).await;
    let (queue, order) = serve(&crowd.clients, &crowd.site.near, kind, arrival).await;
    queue.drains_in(&order).await;
}

macro_rules! crowds {
    ($($name:ident: $kind:ident, $arrival:ident;)*) => {$(
        mod $name {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs the machine to itself; .ci/run runs it"]
            async fn are_served_in_order() {
                serves_a_crowd(Kind::$kind, Arrival::$arrival, Route::Direct).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs the machine to itself; .ci/run runs it"]
            async fn are_served_in_order_through_pgbouncer() {
                serves_a_crowd(Kind::$kind, Arrival::$arrival, Route::Pooled).await;
            }
        }
    )*};
}

crowds! {
    staggered_writers: Writers, Staggered;
    staggered_readers: Readers, Staggered;
    staggered_permit_holders: PermitHolders, Staggered;
    simultaneous_writers: Writers, AtOnce;
    simultaneous_readers: Readers, AtOnce;
    simultaneous_permit_holders: PermitHolders, AtOnce;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_that_rushes_a_free_key_is_served() {
    let crowd = Crowd::gather(Route::Direct).await;
    let mut queue = Queue::default();
    for locks in &crowd.clients {
        queue.add_with(locks.lock("k"), |_| sleep(Duration::from_millis(50)));
    }
    queue.served().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn half_open_connections_do_not_keep_their_places_in_the_pool() {
    let site = Site::start().await;
    let backend = PostgresBackend::builder(site.distant_url()).pool_size(1).connect();
    // Too short to sit out both the first attempt and a silent session's last chance.
    let locks = LockManager::builder(backend.await.unwrap());
    let locks = locks.store_timeout(Duration::from_millis(2800)).build();
    locks.lock("warm").run(|_| async {}).await.unwrap();
    site.proxy.drop_replies();
    let (guard, ()) = tokio::join!(locks.lock("k").acquire(), async {
        let granted = async || !site.near.inspect("k").await.unwrap().holders.is_empty();
        eventually("the key is granted", granted).await;
        site.proxy.heal();
    });
    assert!(guard.unwrap().is_held());
}
