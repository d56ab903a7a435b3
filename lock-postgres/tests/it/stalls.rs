//! A server or a row that stalls costs no other lock, no place in a queue and no extra connection.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::{Lease, LockGuard, LockManager};
use lock_testkit::{Occupant, PostgresServer};
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::distance::{DEFAULT_TTL, Queue, SHORT, Site, backend, hold, keep, scale};
use crate::setup::{count, eventually};

/// Holds up every statement on the table, as a migration or `VACUUM FULL` would.
async fn stall(site: &Site, period: Duration) {
    let client = site.database.connection().await.unwrap();
    // The stall is timed from its request, which already holds up those that come after it.
    let lock = client.batch_execute("BEGIN; LOCK TABLE lock_leases");
    tokio::join!(lock, sleep(period)).0.unwrap();
    client.batch_execute("COMMIT").await.unwrap();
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

#[tokio::test(flavor = "multi_thread")]
async fn a_loss_names_the_last_renewal_error() {
    let site = Site::start().await;
    let client = site.database.connection().await.unwrap();
    let holder = Occupant::enter(site.distant().await.lock("k").ttl(SHORT)).await;
    let refuse = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
        $$BEGIN RAISE 'the disk is full' USING ERRCODE = 'disk_full'; END$$;
        CREATE TRIGGER refuse BEFORE INSERT OR UPDATE ON lock_leases FOR EACH ROW
        WHEN (NEW.key = 'k') EXECUTE FUNCTION refuse()";
    client.batch_execute(refuse).await.unwrap();
    let loss = holder.loss().await;
    assert!(loss.is_lost() && loss.to_string().contains("the disk is full"), "{loss}");
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_do_not_pile_up_while_the_synchronous_standby_is_down() {
    // A pool for the runtime and one for the watchdog, the listener, and a look at the address.
    const DOCUMENTED: usize = 4 + 4 + 1 + 1;
    let clients = 3 * scale();
    let server = PostgresServer::builder().setting("fsync", "off");
    let server = server.setting("max_connections", clients * DOCUMENTED * 3).start().await.unwrap();
    let site = Site::on(&server).await;
    let url = format!("{}?application_name=counted", site.database.url());
    let managers =
        join_all((0..clients).map(async |_| LockManager::new(backend(url.clone()).await)));
    let managers = managers.await;
    let admin = site.database.connection().await.unwrap();
    let set_standby = async |name: &str| {
        let set = format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'");
        admin.batch_execute(&set).await.unwrap();
        admin.batch_execute("SELECT pg_reload_conf()").await.unwrap();
    };

    let (mut holders, mut callers) = (Vec::new(), JoinSet::new());
    for (client, locks) in managers.iter().enumerate() {
        holders.extend(hold(locks, &format!("held{client}:"), 2, SHORT * 2).await);
        // Some keys are free, and the others contended.
        for key in (0..4).flat_map(|n| [format!("own{client}:{n}"), format!("common{n}")]) {
            let request = locks.lock(key);
            callers.spawn(async move {
                for _ in 0..1000 {
                    let _ = request.clone().run(|_| async {}).await;
                    sleep(Duration::from_millis(fastrand::u64(50..500))).await;
                }
            });
        }
    }
    set_standby("absent").await;
    let waiting = "pg_stat_activity WHERE wait_event = 'SyncRep'";
    eventually("a commit waits for it", async || count(&admin, waiting).await > 0).await;

    // Long enough for each attempt to be given up and repeated three times.
    let mut most = 0;
    for _ in 0..80 {
        most = most.max(count(&admin, "pg_stat_activity WHERE application_name = 'counted'").await);
        sleep(Duration::from_millis(100)).await;
    }
    assert!(most as usize <= clients * DOCUMENTED, "{most} connections from {clients} clients");

    callers.shutdown().await;
    set_standby("").await;
    for locks in &managers {
        let works = async || locks.lock("afterwards").run(|_| async {}).await.is_ok();
        eventually("the client recovers", works).await;
    }
}

/// Leaves `statement` uncommitted on the row of "stuck", and requires that no other key suffers.
async fn only_its_key_suffers(statement: &str, contended: bool) {
    let site = Site::start().await;
    let (locks, rivals) = tokio::join!(site.distant(), site.distant());
    // Taken together, so that they are renewed together. "stuck" sorts between the others.
    let (stuck, early, late) = tokio::join!(
        locks.lock("stuck").ttl(SHORT).acquire(),
        hold(&locks, "a", 5 * scale(), SHORT),
        hold(&locks, "z", 5 * scale(), SHORT),
    );
    let (stuck, holders) = (stuck.unwrap(), early.into_iter().chain(late).collect::<Vec<_>>());
    let (mut waiters, mut sufferers) = (JoinSet::new(), JoinSet::new());
    if contended {
        sufferers.spawn(rivals.lock("stuck").run(|_| async {}));
        for key in (0..5 * scale()).flat_map(|n| [format!("a{n}"), format!("z{n}")]) {
            waiters.spawn(rivals.lock(key).run(|_| async {}));
        }
        eventually("each key has a waiter", async || {
            site.near.list("").await.unwrap().iter().all(|lock| lock.waiters.len() == 1)
        })
        .await;
    }

    let client = site.database.connection().await.unwrap();
    client.batch_execute("BEGIN").await.unwrap();
    assert_eq!(client.execute(statement, &[]).await.unwrap(), 1);
    let newcomers = async {
        for n in 0..12 {
            for locks in [&locks, &rivals] {
                // Sent together, so that they may share a statement.
                sufferers.spawn(locks.lock("stuck").run(|_| async {}));
                locks.lock(format!("new{n}")).run(|_| sleep(SHORT / 12)).await.unwrap();
            }
        }
    };
    tokio::join!(keep(&holders, SHORT * 2), newcomers);
    for released in join_all(holders.into_iter().map(LockGuard::release)).await {
        released.unwrap();
    }
    waiters.join_all().await.into_iter().for_each(Result::unwrap);

    client.batch_execute("ROLLBACK").await.unwrap();
    sufferers.shutdown().await;
    drop(stuck);
    locks.lock("stuck").run(|_| async {}).await.unwrap();
}

const SELECT: &str = "SELECT FROM lock_leases WHERE key = 'stuck' FOR UPDATE";
const UPDATE: &str = "UPDATE lock_leases SET expires = expires WHERE key = 'stuck'";

#[tokio::test(flavor = "multi_thread")]
async fn a_row_selected_for_update_spares_other_keys() {
    only_its_key_suffers(SELECT, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_selected_for_update_spares_other_contended_keys() {
    only_its_key_suffers(SELECT, true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_uncommitted_update_of_a_row_spares_other_keys() {
    only_its_key_suffers(UPDATE, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_uncommitted_update_of_a_row_spares_other_contended_keys() {
    only_its_key_suffers(UPDATE, true).await;
}
