//! A healthy server a round trip away, under default settings. `LOCK_TEST_SCALE` multiplies sizes.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, select_all};
use lock_core::{Lease, LockError, LockGuard, LockManager, LockRequest};
use lock_redis::RedisBackend;
use lock_testkit::{Proxy, RedisServer};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::support::{Admin, cause, eventually, with_grace};

pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(30);

/// A lease that tests outlast, with two seconds to spare for each renewal.
pub(crate) const SHORT: Duration = Duration::from_secs(3);

/// A queue in which no call ends for this long has stopped.
const STUCK: Duration = Duration::from_secs(25);

/// A server past its first grace, a proxy in front of it, and a client beside it.
pub(crate) struct Site {
    pub(crate) server: RedisServer,
    pub(crate) proxy: Proxy,
    pub(crate) near: LockManager,
    pub(crate) admin: Admin,
}

impl Site {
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
            while let Some(ended) = self.calls.try_join_next() {
                // Only a crowd of over 30,000 may be too much for the server.
                let refused = scale() > 16 && format!("{ended:?}").contains("past its capacity");
                assert!(refused, "a call stopped waiting: {ended:?}");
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
async fn thousands_of_waiters_keep_their_order_and_leave_room_for_other_keys() {
    let site = Site::start().await;
    let locks = site.distant().await;
    let holder = [locks.lock("k").acquire().await.unwrap()];
    // A longer wire makes up for a smaller crowd, with as many calls on it at a time.
    set_round_trip(&site.proxy, (400 / scale()).max(100));
    let mut queue = Queue::default();
    (0..1750 * scale()).for_each(|_| queue.add(&locks));
    let order = queue.order(&site.near).await;

    // Longer than a place lasts unkept.
    keep(&holder, Duration::from_secs(4)).await;
    locks.lock("free").run(|_| async {}).await.unwrap();
    assert!(queue.order(&site.near).await == order, "the order changed");

    // At a round trip for each turn, the queue would take minutes.
    site.proxy.heal();
    drop(holder);
    queue.drains_in(&order).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_short_leases_are_kept() {
    let site = Site::start().await;
    let (locks, ttl) = (site.distant().await, Duration::from_secs(1));
    set_round_trip(&site.proxy, 100);
    keep(&hold(&locks, "", 1000 * scale(), ttl).await, ttl * 4).await;
}

#[tokio::test(flavor = "multi_thread")]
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
