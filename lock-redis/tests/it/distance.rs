//! A healthy server a round trip away, under default settings. `LOCK_TEST_SCALE` multiplies sizes.

use std::time::Duration;

use lock_core::LockManager;
use lock_redis::RedisBackend;
use lock_testkit::{Proxy, RedisServer};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::scenarios::steps::*;
use crate::support::{Admin, cause, eventually, with_grace};

/// A server past its first grace, a proxy in front of it, and a client beside it.
pub(crate) struct Site {
    pub(crate) server: RedisServer,
    pub(crate) proxy: Proxy,
    pub(crate) near: LockManager,
    pub(crate) admin: Admin,
}

impl Site {
    pub(crate) const WRITES_PER_REQUEST: u64 = 1;

    pub(crate) async fn start() -> Self {
        let server = RedisServer::builder().local().start().await.unwrap();
        let proxy = Proxy::start(server.address()).unwrap();
        let near = LockManager::new(backend(server.url()).await);
        near.lock("warm").run(|_| async {}).await.unwrap();
        Self { admin: Admin(server.connection().await.unwrap()), server, proxy, near }
    }

    pub(crate) fn distant_url(&self) -> String {
        self.server.url_via(self.proxy.address())
    }

    /// A new client behind the proxy.
    pub(crate) async fn distant(&self) -> LockManager {
        LockManager::new(backend(self.distant_url()).await)
    }
}

pub(crate) async fn backend(url: String) -> RedisBackend {
    RedisBackend::connect(with_grace(&url)).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_waiters_keep_their_order_and_leave_room_for_other_keys() {
    let site = Site::start().await;
    let locks = site.distant().await;
    let holder = [locks.lock("k").acquire().await.unwrap()];
    // A longer wire makes up for a smaller crowd, with as many calls on it at a time.
    set_round_trip(&site.proxy, (400 / scale()).max(100));
    let mut queue = Queue::default();
    (0..1750 * scale()).for_each(|_| queue.add(&locks));
    let order = queue.order(&site.near).await;

    // Long enough for each place to be kept several times.
    keep(&holder, Duration::from_secs(4)).await;
    locks.lock("free").run(|_| async {}).await.unwrap();
    assert!(queue.order(&site.near).await == order, "the order changed");

    // At a round trip for each turn, the queue would take minutes.
    site.proxy.heal();
    drop(holder);
    queue.drains_in(&order).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; .ci/run runs it"]
async fn a_thousand_short_leases_are_kept() {
    let site = Site::start().await;
    let (locks, ttl) = (site.distant().await, Duration::from_secs(1));
    set_round_trip(&site.proxy, 100);
    keep(&hold(&locks, "", 1000 * scale(), ttl).await, ttl * 4).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; .ci/run runs it"]
async fn a_flood_of_calls_is_served_or_refused_while_holders_and_waiters_carry_on() {
    let site = Site::start().await;
    let locks = site.distant().await;
    let mut holders = hold(&locks, "held", 20, SHORT).await;
    holders.push(locks.lock("k").acquire().await.unwrap());
    let mut queue = Queue::default();
    (0..20).for_each(|_| queue.add(&locks));
    let order = queue.order(&site.near).await;

    set_round_trip(&site.proxy, (300 / scale()).max(100));
    let flood: JoinSet<_> =
        (0..10_000 * scale()).map(|n| locks.lock(n.to_string()).run(|_| async {})).collect();
    let (calls, ()) = tokio::join!(flood.join_all(), keep(&holders, SHORT * 2));
    assert!(calls.iter().any(Result::is_ok), "no call was served");
    for refusal in calls.into_iter().filter(Result::is_err).map(cause) {
        let timed_out = refusal.contains("answer within");
        assert!(!timed_out, "a healthy server was blamed: {refusal}");
    }

    site.proxy.heal();
    for holder in holders {
        holder.release().await.unwrap();
    }
    queue.drains_in(&order).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_is_renewed_though_the_server_admits_no_new_connection() {
    let site = Site::start().await;
    set_round_trip(&site.proxy, 50);
    let guards = hold(&site.distant().await, "", 1, SHORT).await;
    site.admin.run("CONFIG SET maxclients 1").await;
    keep(&guards, SHORT * 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_steady_stream_of_calls_does_not_queue_up_behind_a_distant_replica() {
    let pair = lock_testkit::RedisReplicaPair::start().await.unwrap();
    let locks = LockManager::new(backend(pair.url()).await);
    set_round_trip(pair.primary().proxy().unwrap(), 100);
    let mut calls = JoinSet::new();
    for n in 0..400 * scale() {
        calls.spawn(locks.lock(n.to_string()).run(|_| async {}));
        sleep(Duration::from_millis(10) / scale() as u32).await;
    }
    calls.join_all().await.into_iter().for_each(Result::unwrap);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_lease_is_kept_with_a_distant_replica() {
    let primary = RedisServer::builder().local().config("repl-diskless-sync-delay", 0);
    // An idle server would otherwise end a WAIT up to 100 ms late.
    let primary = primary.config("hz", 500).start().await.unwrap();
    let link = Proxy::start(primary.address()).unwrap();
    let follow = ["--replicaof".into(), "127.0.0.1".into(), link.address().port().to_string()];
    let _replica = RedisServer::builder().local().args(follow).start().await.unwrap();
    let url = format!("{}?min_replicas=1", with_grace(&primary.url()));
    let locks = LockManager::new(backend(url).await);
    let granted = async || locks.lock("attached").run(|_| async {}).await.is_ok();
    eventually("the replica confirms", granted).await;

    set_round_trip(&link, 110);
    keep(&hold(&locks, "k", 1, Duration::from_secs(1)).await, Duration::from_secs(4)).await;
}
