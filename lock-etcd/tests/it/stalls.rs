//! Requests that are held up.

use std::time::Duration;

use lock_core::backend::{Acquisition, Claim, Release, Renewal};
use lock_core::{LockBackend, Mode};
use lock_testkit::Proxy;
use tokio::time::sleep;

use crate::distance::Site;
use crate::setup::{LONG, connect, manager, shared};

pub(crate) async fn stall(site: &Site, period: Duration) {
    let member = &site.cluster.members()[0];
    member.freeze().unwrap();
    sleep(period).await;
    member.thaw().unwrap();
}

/// A backend whose requests can be made to arrive after those of its next connection.
struct Detour {
    backend: lock_etcd::EtcdBackend,
    front: Proxy,
    slow: Proxy,
}

impl Detour {
    const DELAY: Duration = Duration::from_millis(1500);

    async fn start() -> Self {
        let cluster = shared().await;
        let slow = Proxy::start(cluster.members()[0].address()).unwrap();
        let front = Proxy::start(slow.address()).unwrap();
        Self { backend: connect(cluster.url_via([front.address()])).await, front, slow }
    }

    /// Holds back the present connection's requests. Nothing that comes after them arrives, as a
    /// cancellation would.
    async fn hold_back<T>(&self, call: impl Future<Output = T>) -> T {
        self.front.set_upstream(shared().await.members()[0].address());
        self.slow.delay(Self::DELAY);
        let cut_short = async {
            sleep(Duration::from_millis(200)).await;
            self.slow.delay(LONG);
        };
        tokio::join!(call, cut_short).0
    }
}

#[tokio::test]
async fn a_renewal_that_arrives_late_does_not_shorten_the_lease() {
    let (detour, locks) = (Detour::start().await, manager(shared().await.url()).await);
    let claim = Claim::new("late renewal", Mode::Exclusive, Duration::from_secs(10));
    let (backend, hasty) = (&detour.backend, claim.with_patience(Duration::ZERO));
    backend.acquire(&claim).await.unwrap();
    // The first renewal also stores the token, which changes the value by itself.
    backend.renew(&claim).await.unwrap();
    detour.hold_back(backend.renew(&hasty)).await.unwrap_err();
    assert_eq!(backend.renew(&claim.with_ttl(LONG)).await.unwrap(), Renewal::Renewed);
    sleep(Detour::DELAY).await;
    assert!(locks.inspect(claim.key()).await.unwrap().holders[0].time_left.unwrap() > LONG / 2);
}

#[tokio::test]
async fn a_release_finds_the_entry_of_an_acquire_that_arrived_late() {
    let (detour, locks) = (Detour::start().await, manager(shared().await.url()).await);
    let backend = &detour.backend;
    backend.acquire(&Claim::new("opens the lease", Mode::Exclusive, LONG)).await.unwrap();
    let claim = Claim::new("late acquire", Mode::Exclusive, LONG);
    let error = detour.hold_back(backend.acquire(&claim.with_patience(Duration::ZERO))).await;
    assert!(error.unwrap_err().may_have_applied());
    assert_eq!(backend.release(&claim).await.unwrap(), Release::NotHeld);

    let arrived = async || !locks.inspect(claim.key()).await.unwrap().is_free();
    lock_testkit::eventually("the acquire arrives", arrived).await;
    assert_eq!(backend.release(&claim).await.unwrap(), Release::Released);
    let next = backend.acquire(&Claim::new(claim.key(), Mode::Exclusive, LONG)).await;
    assert!(matches!(next, Ok(Acquisition::Granted { .. })));
}

#[tokio::test]
async fn a_store_that_is_slow_for_every_request_costs_no_lock() {
    let site = Site::start().await;
    let ttl = Duration::from_secs(12);
    let holder = [site.distant().await.lock("k").ttl(ttl).acquire().await.unwrap()];
    crate::scenarios::steps::set_round_trip(&site.proxy, 1100);
    crate::scenarios::steps::keep(&holder, ttl).await;
}
