//! A store that stalls.

use futures_util::future::join_all;
use lock_core::{Lease, LockGuard, LockManager};
use lock_testkit::eventually;
use std::cell::{Cell, RefCell};
use std::time::Duration;
use tokio::sync::RwLock;
use tokio::time::sleep;

use super::steps::*;
use crate::distance::{Site, backend};
use crate::stalls::stall;

/// Nearly the default `store_timeout`. After it, all the clients have about a second to log in at once.
const STALL: Duration = Duration::from_millis(3800);

/// A holder of "k" and a queue behind it, all through the proxy.
pub(super) struct Line {
    pub(super) site: Site,
    holder: LockGuard,
    queue: Queue,
    order: Vec<usize>,
}

impl Line {
    pub(super) async fn form(store_timeout: Option<Duration>) -> Self {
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

    pub(super) async fn regroups_in_order(mut self) {
        assert_eq!(self.queue.order(&self.site.near).await, self.order);
        self.drains_in_order().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; .ci/run runs it"]
async fn a_stalled_server_does_not_reorder_a_queue() {
    let line = Line::form(None).await;
    stall(&line.site, STALL).await;
    line.regroups_in_order().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; .ci/run runs it"]
async fn a_release_as_a_stall_ends_does_not_reorder_a_queue() {
    let line = Line::form(None).await;
    stall(&line.site, STALL).await;
    line.drains_in_order().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the machine to itself; .ci/run runs it"]
async fn a_stalled_link_does_not_reorder_a_queue() {
    outlasts_a_stalled_link(Line::form(None).await, STALL).await;
}

/// An attempt may then take longer than a place lasts, so it must end when its link does.
#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_link_does_not_reorder_a_queue_with_a_raised_store_timeout() {
    let line = Line::form(Some(Duration::from_secs(20))).await;
    // Every waiter asks in this time, and its place still has seconds left for a login.
    outlasts_a_stalled_link(line, Duration::from_millis(1500)).await;
}

async fn outlasts_a_stalled_link(line: Line, stall: Duration) {
    line.site.proxy.go_silent();
    sleep(stall).await;
    line.site.proxy.heal();
    line.site.proxy.cut();
    line.regroups_in_order().await;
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
