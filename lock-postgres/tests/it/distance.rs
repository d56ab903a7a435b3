//! A healthy server a round trip away, under default settings. `LOCK_TEST_SCALE` multiplies sizes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, select_all};
use lock_core::{Lease, LockError, LockGuard, LockManager, LockRequest};
use lock_postgres::PostgresBackend;
use lock_testkit::{PgBouncer, PostgresDatabase, PostgresServer, Proxy};
use tokio::sync::{Barrier, OnceCell, Semaphore, SemaphorePermit};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::setup::{eventually, server};

pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(30);

/// A lease that tests outlast, with two seconds to spare for each renewal.
pub(crate) const SHORT: Duration = Duration::from_secs(3);

/// A queue in which no call ends for this long has stopped.
const STUCK: Duration = Duration::from_secs(25);

/// A database past its first grace, a proxy in front of it, and a client beside it.
pub(crate) struct Site {
    pub(crate) database: PostgresDatabase,
    pub(crate) proxy: Proxy,
    pub(crate) near: LockManager,
}

impl Site {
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

pub(crate) fn scale() -> usize {
    std::env::var("LOCK_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

pub(crate) fn set_round_trip(proxy: &Proxy, millis: usize) {
    proxy.delay(Duration::from_millis(millis as u64) / 2);
}

/// Requires that every guard is held throughout `period`.
pub(crate) async fn keep(guards: &[LockGuard], period: Duration) {
    let first_loss = select_all(guards.iter().map(|guard| Box::pin(guard.lost())));
    if let Ok((reason, ..)) = timeout(period, first_loss).await {
        let lost = guards.iter().filter(|guard| !guard.is_held()).count();
        panic!("{lost} of {} locks were lost: {reason}", guards.len());
    }
}

/// Takes `count` keys, named by `prefix` and a number.
pub(crate) async fn hold(
    locks: &LockManager,
    prefix: &str,
    count: usize,
    ttl: Duration,
) -> Vec<LockGuard> {
    let calls = (0..count).map(|n| locks.lock(format!("{prefix}{n}")).ttl(ttl).acquire());
    join_all(calls).await.into_iter().map(Result::unwrap).collect()
}

/// Calls that wait for "k", numbered as they were added.
#[derive(Default)]
pub(crate) struct Queue {
    /// Each gives its fencing token and its number.
    calls: JoinSet<Result<(u64, usize), LockError>>,
}

impl Queue {
    pub(crate) fn add(&mut self, locks: &LockManager) {
        self.add_with(locks.lock("k"), |_| async {});
    }

    fn add_with<Body: Future<Output = ()> + Send>(
        &mut self,
        request: LockRequest,
        body: impl FnOnce(Lease) -> Body + Send + 'static,
    ) {
        let number = self.calls.len();
        self.calls.spawn(request.label(number).wait(Duration::MAX).run(move |lease| async move {
            let fence = lease.fence();
            body(lease).await;
            (fence, number)
        }));
    }

    /// Waits until the store shows every call, and gives their order.
    pub(crate) async fn order(&mut self, observer: &LockManager) -> Vec<usize> {
        let mut waiters = Vec::new();
        eventually("every call has a place", async || {
            // A long queue is costly to read.
            sleep(Duration::from_micros(50) * self.calls.len() as u32).await;
            if let Some(ended) = self.calls.try_join_next() {
                panic!("a call stopped waiting: {ended:?}");
            }
            waiters = observer.inspect("k").await.unwrap().waiters;
            waiters.len() == self.calls.len()
        })
        .await;
        waiters
            .iter()
            .map(|waiter| waiter.caller.label.as_ref().unwrap().parse().unwrap())
            .collect()
    }

    /// Requires that every call succeeds, and gives the order of their grants.
    async fn served(mut self) -> Vec<usize> {
        let (mut grants, mut errors) = (Vec::new(), Vec::new());
        while let Some(call) = timeout(STUCK, self.calls.join_next()).await.expect("it is stuck") {
            match call.unwrap() {
                Ok(grant) => grants.push(grant),
                Err(error) => errors.push(error),
            }
        }
        assert!(errors.is_empty(), "{} calls failed, the first with: {}", errors.len(), errors[0]);
        grants.sort_unstable();
        grants.into_iter().map(|(_, number)| number).collect()
    }

    pub(crate) async fn drains_in(self, order: &[usize]) {
        let served = self.served().await;
        if let Some(at) = served.iter().zip(order).position(|(served, due)| served != due) {
            let shown = at..order.len().min(at + 12);
            panic!("from turn {at}, {:?} went for {:?}", &served[shown.clone()], &order[shown]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_short_leases_are_kept() {
    let site = Site::start().await;
    let (locks, ttl) = (site.distant().await, Duration::from_secs(1));
    set_round_trip(&site.proxy, 100);
    keep(&hold(&locks, "", 250 * scale(), ttl).await, ttl * 4).await;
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

#[tokio::test(flavor = "multi_thread")]
async fn a_fresh_manager_keeps_a_short_lease_at_a_distance() {
    let site = Site::start().await;
    set_round_trip(&site.proxy, 150);
    let ttl = Duration::from_secs(1);
    let holders = (0..5 * scale()).map(async |n| {
        let guards = hold(&site.distant().await, &format!("{n}:"), 1, ttl).await;
        keep(&guards, ttl * 3).await;
    });
    join_all(holders).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_attempt_at_many_free_keys_takes_a_handful_of_requests() {
    let site = Site::start().await;
    let locks = site.distant().await;
    let keys = || (0..(200 * scale()).min(1000)).map(|n| n.to_string());
    set_round_trip(&site.proxy, 20);
    // Opens the connections, whose handshakes would count.
    locks.lock_all(keys()).run(|_| async {}).await.unwrap();

    let before = site.proxy.stats().requests_received;
    let guard = locks.lock_all(keys()).try_acquire().await.unwrap();
    let requests = site.proxy.stats().requests_received - before;
    assert!(guard.is_some());
    assert!(requests <= 20, "{requests} requests");
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_attempts_at_overlapping_keys_exactly_one_succeeds() {
    let site = Site::start().await;
    let (a, b) = tokio::join!(site.distant(), site.distant());
    set_round_trip(&site.proxy, 2);
    // The second caller's first key, and its step: the same keys, half, every other, and one.
    let overlaps = [(0, 1), (100, 1), (0, 2), (199, 1)];
    for (round, (first, step)) in overlaps.into_iter().cycle().take(8 * scale()).enumerate() {
        let attempt = |locks: &LockManager, first: usize, step: usize| {
            let keys = (first..).step_by(step).take(200).map(|n| format!("{round}:{n:03}"));
            tokio::spawn(locks.lock_all(keys).try_acquire())
        };
        let attempts = join_all([attempt(&a, 0, 1), attempt(&b, first, step)]).await;
        let guards = attempts.into_iter().filter_map(|attempt| attempt.unwrap().unwrap());
        assert_eq!(guards.count(), 1, "in round {round}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hand_off_gives_nearly_the_whole_ttl_without_a_further_request() {
    const HELD_BACK: Duration = Duration::from_secs(2);
    let site = Site::start().await;
    let locks = site.distant().await;
    // The first hand-offs may come before the waiter's backend listens for them.
    eventually("a body starts on the notice alone", async || {
        let holder = site.near.lock("k").acquire().await.unwrap();
        let waiter = tokio::spawn(locks.lock("k").acquire());
        eventually("it queues", async || !site.near.inspect("k").await.unwrap().waiters.is_empty())
            .await;
        site.proxy.delay(HELD_BACK);
        site.proxy.delay_replies(Duration::ZERO);
        let held_back_from = Instant::now();
        holder.release().await.unwrap();
        let guard = tokio::select! {
            guard = waiter => guard.unwrap().unwrap(),
            never = async {
                sleep(HELD_BACK / 2).await;
                site.proxy.heal();
                std::future::pending().await
            } => never,
        };
        let (unaided, left) = (held_back_from.elapsed() < HELD_BACK, guard.lease().remaining());
        site.proxy.heal();
        assert!(left > DEFAULT_TTL * 5 / 6, "the body started with {left:?} left");
        guard.release().await.unwrap();
        unaided
    })
    .await;
}

#[derive(Clone, Copy)]
enum Kind {
    Writers,
    Readers,
    PermitHolders,
}

#[derive(Clone, Copy)]
enum Route {
    Direct,
    Pooled,
}

#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    Staggered,
    AtOnce,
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
        // A crowd has hundreds of threads and sessions, so few run at a time, on their own server.
        const AT_A_TIME: usize = 3;
        // The test kit's pooler admits 500 connections.
        const FOR_EACH_ROUTE: usize = 50;
        static TURNS: Semaphore = Semaphore::const_new(AT_A_TIME);
        static SERVER: OnceCell<PostgresServer> = OnceCell::const_new();

        let (turn, size) = (TURNS.acquire().await.unwrap(), 20 * scale());
        let builder = PostgresServer::builder().setting("fsync", "off");
        let builder = builder.setting("max_connections", (AT_A_TIME + 1) * (size + 5) * 5);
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

/// Waits until the lease has been renewed.
async fn renewal(lease: &Lease) {
    let end = || Instant::now() + lease.remaining();
    let first = end();
    while end() < first + Duration::from_millis(500) {
        sleep(Duration::from_millis(50)).await;
    }
}

/// Queues a crowd behind a distant holder, and requires that all are served in order.
async fn serves_a_crowd(kind: Kind, arrival: Arrival, route: Route) {
    let crowd = Crowd::gather(route).await;
    let (near, size) = (&crowd.site.near, crowd.clients.len());
    let holder = [crowd.clients[0].lock("k").ttl(SHORT * 2).acquire().await.unwrap()];

    let room = match kind {
        Kind::Writers => 1,
        Kind::PermitHolders => size / 2,
        Kind::Readers => size,
    };
    let (seats, full) = (Arc::new(Semaphore::new(room)), Arc::new(Barrier::new(room)));
    let mut queue = Queue::default();
    for locks in &crowd.clients {
        let request = match kind {
            Kind::Writers => locks.lock("k"),
            Kind::PermitHolders => locks.lock("k").ttl(SHORT * 2).permits(room as u32),
            Kind::Readers => locks.lock("k").ttl(SHORT * 2).shared(),
        };
        let (seats, full) = (Arc::clone(&seats), Arc::clone(&full));
        queue.add_with(request, move |lease| async move {
            let _seat = seats.try_acquire().expect("too many bodies at once");
            if room > 1 {
                // Holders that share the key all renew it, beside any who still wait.
                tokio::join!(full.wait(), renewal(&lease));
            } else {
                sleep(Duration::from_millis(5)).await;
            }
        });
        if arrival == Arrival::Staggered {
            assert!(queue.order(near).await.is_sorted(), "the order changed");
        }
    }
    let order = queue.order(near).await;

    // Longer than a place lasts unkept.
    keep(&holder, Duration::from_millis(3500)).await;
    assert_eq!(queue.order(near).await, order);
    let [holder] = holder;
    holder.release().await.unwrap();
    queue.drains_in(&order).await;
}

macro_rules! crowds {
    ($($name:ident: $kind:ident, $arrival:ident;)*) => {$(
        mod $name {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            async fn are_served_in_order() {
                serves_a_crowd(Kind::$kind, Arrival::$arrival, Route::Direct).await;
            }

            #[tokio::test(flavor = "multi_thread")]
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
