//! A healthy cluster a round trip away. `LOCK_TEST_SCALE` multiplies sizes.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::LockManager;
use lock_etcd::EtcdBackend;
use lock_testkit::{EtcdCluster, Proxy, eventually};

use crate::crowds::{Arrival, Kind, serve};
use crate::scenarios::steps::*;
use crate::setup::{connect, manager, until_waiting};

/// A member, a proxy in front of it, and a client beside it.
pub(crate) struct Site {
    pub(crate) near: LockManager,
    pub(crate) proxy: Proxy,
    pub(crate) cluster: EtcdCluster,
}

impl Site {
    /// HTTP/2 writes the headers and the body apart, and answers the server's ping.
    pub(crate) const WRITES_PER_REQUEST: u64 = 3;

    pub(crate) async fn start() -> Self {
        let cluster = EtcdCluster::start().await.unwrap();
        let proxy = Proxy::start(cluster.members()[0].address()).unwrap();
        Self { near: manager(cluster.url()).await, proxy, cluster }
    }

    pub(crate) fn distant_url(&self) -> String {
        self.cluster.url_via([self.proxy.address()])
    }

    /// A new client behind the proxy.
    pub(crate) async fn distant(&self) -> LockManager {
        manager(self.distant_url()).await
    }
}

pub(crate) async fn backend(url: String) -> EtcdBackend {
    connect(url).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; .ci/run runs it"]
async fn many_short_leases_are_kept() {
    let site = Site::start().await;
    let (locks, ttl) = (site.distant().await, Duration::from_secs(1));
    set_round_trip(&site.proxy, 100);
    keep(&hold(&locks, "", 100 * scale(), ttl).await, ttl * 4).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_waiters_on_one_key_is_served_in_order() {
    let site = Site::start().await;
    let (locks, holder) = (site.distant().await, site.near.lock("k").acquire().await.unwrap());
    set_round_trip(&site.proxy, 100);
    let mut queue = Queue::default();
    (0..300 * scale()).for_each(|_| queue.add(&locks));
    let order = queue.order(&site.near).await;
    site.proxy.heal();
    holder.release().await.unwrap();
    queue.drains_in(&order).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_far_back_is_spared_the_writes_of_the_others_and_is_still_served() {
    let site = Site::start().await;
    let (holder, mut queue) = (site.near.lock("k").acquire().await.unwrap(), Queue::default());
    for _ in 0..60 {
        queue.add(&site.near);
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
    queue.order(&site.near).await;
    queue.add(&site.distant().await);
    let order = queue.order(&site.near).await;
    eventually("it hears less than once for each waiter and second", async || {
        let before = site.proxy.stats().replies_received;
        tokio::time::sleep(Duration::from_secs(1)).await;
        site.proxy.stats().replies_received - before < 20
    })
    .await;
    holder.release().await.unwrap();
    queue.drains_in(&order).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_busy_key_a_body_starts_on_its_whole_lease_with_no_further_request() {
    const HELD_BACK: Duration = Duration::from_secs(1);
    let site = Site::start().await;
    let locks = site.distant().await;
    eventually("a body starts on the notice alone", async || {
        // The releaser knows who is next only if it has waited for the key itself.
        let first = site.near.lock("k").acquire().await.unwrap();
        let second = tokio::spawn(site.near.lock("k").acquire());
        until_waiting(&site.near, "k", 1).await;
        first.release().await.unwrap();
        let (holder, waiter) =
            (second.await.unwrap().unwrap(), tokio::spawn(locks.lock("k").acquire()));
        until_waiting(&site.near, "k", 1).await;
        tokio::time::sleep(Duration::from_millis(200)).await;

        site.proxy.delay(HELD_BACK);
        site.proxy.delay_replies(Duration::ZERO);
        let (held_back_from, fence) = (Instant::now(), holder.fence());
        holder.release().await.unwrap();
        let guard = waiter.await.unwrap().unwrap();
        let unaided = held_back_from.elapsed() < HELD_BACK;
        site.proxy.heal();
        let stored = site.near.inspect("k").await.unwrap().holders.remove(0);
        assert!(stored.time_left.unwrap() > DEFAULT_TTL * 3 / 4, "{stored:?}");
        assert!(stored.fence == Some(guard.fence()) && guard.fence() > fence, "{stored:?}");
        guard.release().await.unwrap();
        unaided
    })
    .await;
}

/// Each client has a backend and a manager of its own, as a process would.
async fn serves_a_crowd(kind: Kind, arrival: Arrival) {
    let site = Site::start().await;
    let clients = join_all((0..20 * scale()).map(|_| site.distant())).await;
    set_round_trip(&site.proxy, 50);
    let (queue, mut order) = serve(&clients, &site.near, kind, arrival).await;
    let mut served = queue.served().await;
    // Those who are admitted together draw their tokens in any order.
    let together = match kind {
        Kind::Writers => 1,
        Kind::PermitHolders => order.len() / 2,
        Kind::Readers => order.len(),
    };
    order.chunks_mut(together).chain(served.chunks_mut(together)).for_each(<[_]>::sort_unstable);
    assert_eq!(served, order);
}

#[tokio::test(flavor = "multi_thread")]
async fn staggered_writers_are_served_in_order() {
    serves_a_crowd(Kind::Writers, Arrival::Staggered).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn simultaneous_readers_are_all_admitted() {
    serves_a_crowd(Kind::Readers, Arrival::AtOnce).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn simultaneous_permit_holders_are_served_in_order() {
    serves_a_crowd(Kind::PermitHolders, Arrival::AtOnce).await;
}
