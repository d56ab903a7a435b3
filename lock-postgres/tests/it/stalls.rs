//! A server or a row that stalls costs no other lock, no place in a queue and no extra connection.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::{LockGuard, LockManager};
use lock_testkit::{Occupant, PostgresServer};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::distance::{Site, backend};
use crate::scenarios::steps::*;
use crate::setup::{count, eventually};

/// Holds up every statement on the table, as a migration or `VACUUM FULL` would.
pub(crate) async fn stall(site: &Site, period: Duration) {
    let client = site.database.connection().await.unwrap();
    // The stall is timed from its request, which already holds up those that come after it.
    let lock = client.batch_execute("BEGIN; LOCK TABLE lock_leases");
    tokio::join!(lock, sleep(period)).0.unwrap();
    client.batch_execute("COMMIT").await.unwrap();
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
    // A pool for the runtime and one for the watchdog, the listener, and two brief ones.
    const DOCUMENTED: usize = 4 + 4 + 1 + 2;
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
