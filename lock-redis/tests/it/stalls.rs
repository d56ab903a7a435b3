//! A server that stalls, fills up or gains a replica costs no lock and no place in a queue.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::{Lease, LockGuard, LockManager};
use lock_redis::RedisBackend;
use lock_testkit::RedisServer;
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use crate::distance::{
    DEFAULT_TTL, Queue, SHORT, Site, backend, hold, keep, scale, set_round_trip,
};
use crate::support::{Admin, Occupant, cause, eventually, with_grace};

async fn stall(site: &Site, period: Duration) {
    site.server.freeze().unwrap();
    sleep(period).await;
    site.server.thaw().unwrap();
}

/// Longer than a waiter's place lasts unkept, and within the default `store_timeout`.
const STALL: Duration = Duration::from_millis(3800);

/// A holder of "k" and a queue behind it, all through the proxy.
struct Line {
    site: Site,
    holder: LockGuard,
    queue: Queue,
    order: Vec<usize>,
}

impl Line {
    async fn form(store_timeout: Option<Duration>) -> Self {
        let site = Site::start().await;
        let managers = join_all((0..4).map(async |_| {
            let builder = LockManager::builder(backend(site.distant_url()).await);
            match store_timeout {
                Some(timeout) => builder.store_timeout(timeout).build(),
                None => builder.build(),
            }
        }))
        .await;
        let holder = managers[0].lock("k").acquire().await.unwrap();
        let (mut queue, mut order, waiters) = (Queue::default(), Vec::new(), 12 * scale());
        for locks in managers.iter().cycle().take(waiters) {
            queue.add(locks);
            order = queue.order(&site.near).await;
            // Waiters ask again each second. Spread over more than one, they never do so in order.
            sleep(Duration::from_millis(1500) / waiters as u32).await;
        }
        assert!(order.is_sorted(), "{order:?}");
        Self { site, holder, queue, order }
    }

    async fn drains_in_order(self) {
        self.holder.release().await.unwrap();
        self.queue.drains_in(&self.order).await;
    }

    async fn regroups_in_order(mut self) {
        assert_eq!(self.queue.order(&self.site.near).await, self.order);
        self.drains_in_order().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_server_does_not_reorder_a_queue() {
    let line = Line::form(None).await;
    stall(&line.site, STALL).await;
    line.regroups_in_order().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_as_a_stall_ends_does_not_reorder_a_queue() {
    let line = Line::form(None).await;
    stall(&line.site, STALL).await;
    line.drains_in_order().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_link_does_not_reorder_a_queue() {
    let line = Line::form(None).await;
    line.site.proxy.go_silent();
    sleep(STALL).await;
    line.site.proxy.heal();
    line.site.proxy.cut();
    line.regroups_in_order().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_stall_within_a_raised_store_timeout_does_not_reorder_a_queue() {
    let line = Line::form(Some(Duration::from_secs(20))).await;
    stall(&line.site, Duration::from_secs(8)).await;
    line.regroups_in_order().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_that_froze_before_their_turn_cost_under_five_seconds_in_all() {
    let site = Site::start().await;
    let locks = site.distant().await;
    let holder = site.near.lock("k").acquire().await.unwrap();
    let count = 10 * scale();
    let queued = async |count| {
        let all = async || site.near.inspect("k").await.unwrap().waiters.len() == count;
        eventually("the waiters queue", all).await;
    };
    let mut frozen = pin!(join_all((0..count).map(|_| locks.lock("k").acquire())));
    let mut live = pin!(locks.lock("k").acquire());
    tokio::select! {
        ended = &mut frozen => panic!("they stopped waiting: {ended:?}"),
        () = async {
            queued(count).await;
            tokio::select! {
                ended = &mut live => panic!("it stopped waiting: {ended:?}"),
                () = queued(count + 1) => {}
            }
        } => {}
    }
    // Nobody polls `frozen` from here on.
    assert!(timeout(Duration::from_millis(2200), &mut live).await.is_err());
    holder.release().await.unwrap();
    drop(timeout(Duration::from_secs(5), live).await.expect("they held it up").unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn handed_over_locks_outlast_a_stall() {
    let site = Site::start().await;
    let (locks, keys) = (site.distant().await, 20 * scale());
    let (bodies, stalled, over) = (Cell::new(0), RwLock::new(()), Cell::new(false));
    let (errors, least_left) = (RefCell::new(Vec::new()), Cell::new(Duration::MAX));
    let body = async |lease: Lease| {
        least_left.set(least_left.get().min(lease.remaining()));
        bodies.set(bodies.get() + 1);
        sleep(Duration::from_millis(5)).await;
        // Work that uses the same server stalls with it.
        drop(stalled.read().await);
    };
    let callers = (0..keys * 3).map(async |n| {
        for _ in (0..10_000).take_while(|_| !over.get()) {
            let call = locks.lock((n % keys).to_string()).run(&body).await;
            errors.borrow_mut().extend(call.err());
        }
    });
    let mishap = async {
        eventually("the keys change hands", async || bodies.get() > keys * 10).await;
        let work = stalled.write().await;
        stall(&site, Duration::from_secs(3)).await;
        drop(work);
        let before = bodies.get();
        eventually("they do so again", async || bodies.get() > before + keys * 3).await;
        over.set(true);
    };
    tokio::join!(join_all(callers), mishap);
    let (errors, least_left) = (errors.into_inner(), least_left.get());
    assert!(errors.is_empty(), "{} calls failed, the first with: {}", errors.len(), errors[0]);
    assert!(least_left > DEFAULT_TTL * 2 / 3, "a body started with {least_left:?} left");
}

/// How many commands the server runs in the next `period`, those of scripts included.
async fn commands_during(site: &Site, period: Duration) -> u64 {
    let before = site.admin.figure("total_commands_processed:").await;
    sleep(period).await;
    site.admin.figure("total_commands_processed:").await - before
}

#[tokio::test(flavor = "multi_thread")]
async fn the_clean_up_after_a_long_stall_spares_holders_and_ends() {
    // The small case makes up for its fewer calls with a longer wire and a shorter lease.
    let (round_trip, seconds, ttl) =
        if scale() == 1 { (200, 6, Duration::from_secs(10)) } else { (100, 12, DEFAULT_TTL) };
    let site = Site::start().await;
    let locks = site.distant().await;
    set_round_trip(&site.proxy, round_trip);
    let holders = hold(&locks, "held", 20, ttl).await;

    let mut calls = JoinSet::new();
    let load = async {
        let mut ticks = interval(Duration::from_millis(10));
        for _ in 0..seconds * 100 {
            ticks.tick().await;
            for _ in 0..5 * scale() {
                calls.spawn(locks.lock(calls.len().to_string()).run(|_| async {}));
            }
        }
    };
    tokio::join!(load, stall(&site, Duration::from_secs(seconds)));
    let thawed = Instant::now();

    calls.join_all().await;
    for holder in &holders {
        let settled = async || !holder.is_held() || holder.lease().remaining() > ttl * 2 / 3;
        eventually("it is renewed or lost", settled).await;
    }
    eventually("the clean-up ends", async || {
        let late = thawed.elapsed() > Duration::from_secs(15);
        let (commands, ()) = tokio::join!(
            commands_during(&site, Duration::from_secs(1)),
            keep(&holders, Duration::from_secs(1))
        );
        let left = site.admin.keys().await.len() - holders.len();
        let quiet = commands < 200 && left == 0;
        assert!(quiet || !late, "still {commands} commands a second, and {left} keys left");
        quiet
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_were_never_sent_are_not_cleaned_up() {
    let site = Site::start().await;
    site.proxy.go_silent();
    let backend = RedisBackend::builder(with_grace(&site.distant_url())).connect_lazy().unwrap();
    let (locks, count) = (LockManager::new(backend), 500 * scale());
    let calls = join_all((0..count).map(|n| locks.lock(n.to_string()).acquire())).await;
    assert!(calls.iter().all(Result::is_err));

    site.admin.run("CONFIG RESETSTAT").await;
    site.proxy.heal();
    site.proxy.cut();
    // A clean-up would use the connection that renews this lock.
    keep(&hold(&locks, "held", 1, SHORT).await, SHORT).await;
    let commands = site.admin.figure("total_commands_processed:").await;
    assert!(commands < count as u64 / 2, "{commands} commands after {count} unsent calls");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loss_names_the_last_renewal_error() {
    let site = Site::start().await;
    let holder = Occupant::enter(site.distant().await.lock("k").ttl(SHORT)).await;
    site.admin.run("CONFIG SET min-replicas-to-write 1").await;
    let (loss, refusal) = tokio::join!(holder.loss(), site.near.lock("other").acquire());
    assert!(cause(refusal).contains("NOREPLICAS"));
    assert!(loss.is_lost() && loss.to_string().contains("NOREPLICAS"), "{loss}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_server_renews_readers_and_permit_holders() {
    let site = Site::start().await;
    let locks = site.distant().await;
    let each = 3 * scale();
    let mut requests = vec![locks.lock("lone reader").shared(), locks.lock("lone").permits(2)];
    requests.extend(vec![locks.lock("readers").shared(); each]);
    requests.extend(vec![locks.lock("permits").permits(each as u32); each]);
    let guards = join_all(requests.into_iter().map(|request| request.ttl(SHORT).acquire())).await;
    let guards: Vec<_> = guards.into_iter().map(Result::unwrap).collect();

    site.admin.run("CONFIG SET maxmemory 1").await;
    assert!(cause(site.near.lock("new").acquire().await).contains("OOM"));
    keep(&guards, SHORT * 2).await;
    for guard in guards {
        guard.release().await.unwrap();
    }
    site.admin.until_empty().await;
}

/// Requires that locks at `url` are granted and renewed while a new replica loads its snapshot.
async fn ignores_a_loading_replica(site: &Site, url: String) {
    let connect = async || LockManager::new(RedisBackend::connect(&url).await.unwrap());
    let locks = connect().await;
    let holders = hold(&locks, "held", 5 * scale(), SHORT).await;

    // At 30 ms for each key, it loads for longer than the test lasts.
    let filler: String = (0..3000).map(|n| format!(" filler:{n} {n}")).collect();
    site.admin.run(&format!("MSET{filler}")).await;
    let slow = ["--key-load-delay", "30000", "--loading-process-events-interval-bytes", "1024"];
    let replica = RedisServer::builder().local().args(slow).start().await.unwrap();
    let mut connection = replica.connection().await.unwrap();
    connection.set_response_timeout(DEFAULT_TTL);
    let follower = Admin(connection);
    follower.run(&format!("REPLICAOF 127.0.0.1 {}", site.server.address().port())).await;
    eventually("it loads", async || follower.figure("\nloading:").await == 1).await;

    let grants = async {
        for _ in 0..6 {
            for locks in [&locks, &connect().await] {
                locks.lock("new").run(|_| sleep(SHORT / 6)).await.unwrap();
            }
        }
    };
    tokio::join!(grants, keep(&holders, SHORT * 2));
    assert_eq!(site.admin.figure("connected_slaves:").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_loading_its_snapshot_is_not_waited_for() {
    let site = Site::start().await;
    ignores_a_loading_replica(&site, with_grace(&site.server.url())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loading_replica_is_not_waited_for_without_graces_either() {
    let site = Site::start().await;
    ignores_a_loading_replica(&site, site.server.url()).await;
}
