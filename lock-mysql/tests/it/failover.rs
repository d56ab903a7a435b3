//! A server that restarts, or lacks leases which were granted.

use std::time::Duration;

use lock_core::{LockGuard, LockManager};
use lock_mysql::MySqlBackend;
use lock_testkit::{MySqlServer, Occupant, Proxy, eventually};

use crate::setup::*;

/// A manager with the graces that users get, which connects on its first call.
fn newcomer(url: String) -> LockManager {
    LockManager::builder(MySqlBackend::builder(url).connect_lazy().unwrap()).wait(LONG).build()
}

/// Requires that `rival` gets "k", and that `holder` has been stopped by then.
async fn succeeds(holder: &Occupant, rival: &LockManager) -> LockGuard {
    let guard = rival.lock("k").acquire().await.unwrap();
    assert!(!holder.is_inside(), "two bodies at once");
    guard
}

#[tokio::test(flavor = "multi_thread")]
async fn a_promoted_replica_stops_only_the_holders_that_it_lacks_though_the_old_primary_serves() {
    let primary = MySqlServer::builder().binary_log().start().await.unwrap();
    let [link, name] = [(); 2].map(|()| Proxy::start(primary.address()).unwrap());
    let replica = primary.start_replica(link.address()).await.unwrap();
    let locks = newcomer(primary.database().url_via(name.address()));
    let kept = Occupant::enter(locks.lock("kept").ttl(LONG)).await;
    replica.catch_up_with(&primary).await.unwrap();

    assert!(refusal(replica.url()).await.contains("read_only"));
    replica.database().execute("SET GLOBAL read_only = OFF").await.unwrap();
    assert!(refusal(replica.url()).await.contains("a running replica"));

    link.refuse();
    let holder = Occupant::enter(locks.lock("k").ttl(LONG)).await;
    replica.promote().await.unwrap();
    // The holder goes on resolving the name to the old primary for longer than a restart's grace.
    let repoint = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        name.set_upstream(replica.address());
    };
    let rival = newcomer(replica.url());
    let (_guard, ()) = tokio::join!(succeeds(&holder, &rival), repoint);
    assert!(locks.lock("k").try_acquire().await.unwrap().is_none(), "two holders");
    assert!(kept.is_inside(), "a lock that survived was given up");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_lock_survives_a_crash_and_passes_to_its_waiter() {
    let server = MySqlServer::start().await.unwrap();
    let locks = manager(server.url()).await;
    let holder = locks.lock("k").ttl(LONG).acquire().await.unwrap();
    server.restart().await.unwrap();
    let rival = manager(server.url()).await;
    let waiter = tokio::spawn(rival.lock("k").acquire());
    eventually("it queues", async || rival.inspect("k").await.unwrap().waiters.len() == 1).await;
    let fence = holder.fence();
    holder.release().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().fence() > fence);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_emptied_table_stops_holders_before_a_rival_enters() {
    let database = database().await;
    let (locks, acquainted) = (newcomer(database.url()), newcomer(database.url()));
    acquainted.lock("warm").run(|_| async {}).await.unwrap();
    for sql in ["TRUNCATE lock_leases", "DROP TABLE lock_leases"] {
        let holder = Occupant::enter(locks.lock("k")).await;
        database.execute(sql).await.unwrap();
        succeeds(&holder, &acquainted).await.release().await.unwrap();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_step_of_the_servers_clock_admits_no_second_holder_and_lowers_no_token() {
    let clocks = lock_testkit::ShiftedClocks::new().unwrap();
    let server = MySqlServer::builder().clocks(&clocks).start().await.unwrap();
    let (locks, rival) = (newcomer(server.url()), newcomer(server.url()));
    let holder = Occupant::enter(locks.lock("k")).await;
    clocks.step_wall_clock(3600.0);
    let guard = succeeds(&holder, &rival).await;
    let fence = guard.fence();
    guard.release().await.unwrap();

    // Each new backend sweeps, and the second sweep removes the key's row.
    let mut admin = server.database().connection().await.unwrap();
    eventually("the row is swept", async || {
        clocks.step_wall_clock(61.0);
        manager(server.url()).await.lock("other").run(|_| async {}).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        count(&mut admin, "lock_leases WHERE name = 'k'").await == 0
    })
    .await;
    clocks.step_wall_clock(-7200.0);
    assert!(manager(server.url()).await.lock("k").acquire().await.unwrap().fence() > fence);
}
