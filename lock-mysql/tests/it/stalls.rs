//! A server or a row that stalls costs no other lock and no extra connection.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::Lease;
use lock_mysql::mysql_async::prelude::Queryable;
use lock_testkit::MySqlServer;
use tokio::time::sleep;

use crate::distance::Site;
use crate::scenarios::steps::*;
use crate::setup::{LONG, count, database, manager};

/// Holds up every statement on the table, as a migration would.
pub(crate) async fn stall(site: &Site, period: Duration) {
    let mut connection = site.database.connection().await.unwrap();
    // The stall is timed from its request, which already holds up those that come after it.
    tokio::join!(connection.query_drop("LOCK TABLES lock_leases WRITE"), sleep(period)).0.unwrap();
    connection.query_drop("UNLOCK TABLES").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_someone_keeps_locked_costs_only_its_own_key() {
    let site = Site::start().await;
    let locks = site.distant().await;
    // Taken together, so that they are renewed together. "stuck" sorts between the others.
    let (_stuck, early, late) = tokio::join!(
        hold(&locks, "stuck", 1, SHORT),
        hold(&locks, "a", 5 * scale(), SHORT),
        hold(&locks, "z", 5 * scale(), SHORT),
    );
    let mut connection = site.database.connection().await.unwrap();
    let lock_row = "BEGIN; SELECT 1 FROM lock_leases WHERE name = 'stuck0' FOR UPDATE";
    connection.query_drop(lock_row).await.unwrap();
    let others: Vec<_> = early.into_iter().chain(late).collect();
    let (_, sufferer, newcomer) = tokio::join!(
        keep(&others, SHORT * 2),
        locks.lock("stuck0").try_acquire(),
        locks.lock("new").run(|_| async {}),
    );
    newcomer.unwrap();
    assert!(format!("{sufferer:?}").contains("keeps this key's row"), "{sufferer:?}");
    connection.query_drop("ROLLBACK").await.unwrap();
    locks.lock("stuck0").run(|_| async {}).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_do_not_pile_up_while_commits_wait_for_a_replica() {
    let server = MySqlServer::builder().binary_log().start().await.unwrap();
    let (locks, database) = (manager(server.url()).await, server.database());
    let mut admin = database.connection().await.unwrap();
    // Each server takes the other's comment for a plain one.
    let wait = "/*!80026 INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so' */ /*M! DO 0 */;
        /*!80026 SET GLOBAL rpl_semi_sync_source_timeout = 600000, GLOBAL rpl_semi_sync_source_enabled = 1 */
        /*M! SET GLOBAL rpl_semi_sync_master_timeout = 600000, GLOBAL rpl_semi_sync_master_enabled = 1 */";
    admin.query_drop(wait).await.unwrap();
    let callers = join_all((0..8).map(async |n| {
        sleep(Duration::from_millis(300) * n).await;
        for _ in 0..2 {
            locks.lock(n.to_string()).run(|_| async {}).await.unwrap_err();
        }
    }));
    callers.await;
    let sessions = count(&mut admin, "information_schema.PROCESSLIST WHERE DB = DATABASE()").await;
    // A pool for the runtime and one for the watchdog, two brief ones, and the test's own.
    assert!(sessions <= 4 + 4 + 2 + 1, "{sessions} connections");
}

#[tokio::test(flavor = "multi_thread")]
async fn four_clients_on_one_key_meet_no_deadlock_and_keep_its_row_short() {
    let (database, last) = (database().await, &Cell::new(0));
    let clients = join_all((0..4).map(|_| manager(database.url()))).await;
    join_all(clients.iter().cycle().take(32).map(async |locks| {
        for _ in 0..10 * scale() {
            let body = async |lease: Lease| {
                assert!(last.replace(lease.fence()) < lease.fence());
                tokio::task::yield_now().await;
                assert_eq!(last.get(), lease.fence());
            };
            locks.lock("hot").wait(LONG).run(body).await.unwrap();
        }
    }))
    .await;
    let mut admin = database.connection().await.unwrap();
    assert_eq!(count(&mut admin, "lock_leases WHERE LENGTH(journal) > 16000").await, 0);
}
