//! A server that lacks leases which were granted: a promoted standby, an emptied table, a clock step.

use std::time::Duration;

use lock_core::{LockGuard, LockManager};
use lock_postgres::PostgresBackend;
use lock_testkit::{Occupant, PostgresServer, Proxy};

use crate::setup::*;

/// A manager with the graces that users get, which connects on its first call.
fn newcomer(url: String) -> LockManager {
    LockManager::builder(PostgresBackend::builder(url).connect_lazy().unwrap()).wait(LONG).build()
}

/// Requires that `rival` gets "k", and that `holder` has been stopped by then.
async fn succeeds(holder: &Occupant, rival: &LockManager) -> LockGuard {
    let guard = rival.lock("k").acquire().await.unwrap();
    assert!(!holder.is_inside(), "two bodies at once");
    guard
}

/// A primary behind a name, and a standby that has "kept" but not "k".
struct Lagging {
    primary: PostgresServer,
    standby: PostgresServer,
    name: Proxy,
    locks: LockManager,
    kept: Occupant,
    holder: Occupant,
    _link: Proxy,
}

impl Lagging {
    async fn start() -> Self {
        let primary =
            PostgresServer::builder().local().setting("fsync", "off").start().await.unwrap();
        let [link, name] = [(); 2].map(|()| Proxy::start(primary.address()).unwrap());
        let standby = primary.start_standby(link.address()).await.unwrap();
        standby.catch_up_with(&primary).await.unwrap();
        let locks = newcomer(primary.database().url_via(name.address()));
        let kept = Occupant::enter(locks.lock("kept").ttl(LONG)).await;
        standby.catch_up_with(&primary).await.unwrap();
        link.refuse();
        let client = primary.database().connection().await.unwrap();
        eventually("it detaches", async || count(&client, "pg_stat_replication").await == 0).await;
        let holder = Occupant::enter(locks.lock("k").ttl(LONG)).await;
        Self { primary, standby, name, locks, kept, holder, _link: link }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_promoted_standby_stops_only_the_holders_that_it_lacks() {
    let pair = Lagging::start().await;
    pair.primary.kill().unwrap();
    pair.standby.promote().await.unwrap();
    pair.name.set_upstream(pair.standby.address());
    drop(succeeds(&pair.holder, &newcomer(pair.standby.url())).await);
    assert!(pair.kept.is_inside(), "a lock that survived was given up");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repointed_name_is_followed_though_the_old_primary_still_serves() {
    let pair = Lagging::start().await;
    pair.standby.promote().await.unwrap();
    pair.name.set_upstream(pair.standby.address());
    let _guard = succeeds(&pair.holder, &newcomer(pair.standby.url())).await;
    assert!(pair.locks.lock("k").try_acquire().await.unwrap().is_none(), "two holders");
    assert!(pair.kept.is_inside(), "a lock that survived was given up");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_reaches_only_the_old_primary_stops_in_time() {
    let pair = Lagging::start().await;
    pair.standby.promote().await.unwrap();
    let out_of_reach = Proxy::start(pair.standby.address()).unwrap();
    out_of_reach.go_silent();
    pair.name.set_upstream(out_of_reach.address());
    let _guard = succeeds(&pair.holder, &newcomer(pair.standby.url())).await;
    assert!(pair.locks.lock("other").try_acquire().await.is_err(), "the old primary grants");
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_an_outage_nor_a_standby_that_dies_costs_a_lock() {
    let primary = PostgresServer::builder().local().setting("fsync", "off").start().await.unwrap();
    let standby = primary.start_standby(primary.address()).await.unwrap();
    standby.catch_up_with(&primary).await.unwrap();
    let name = Proxy::start(primary.address()).unwrap();
    let locks = newcomer(primary.database().url_via(name.address()));
    let holder = Occupant::enter(locks.lock("k")).await;
    // Each is longer than a provisional lease lasts without word.
    let a_while = || tokio::time::sleep(Duration::from_secs(7));
    name.refuse();
    a_while().await;
    name.heal();
    locks.lock("other").run(|_| async {}).await.unwrap();
    standby.kill().unwrap();
    locks.lock("other").run(|_| a_while()).await.unwrap();
    assert!(holder.is_inside());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_emptied_table_stops_holders_before_a_rival_enters() {
    let database = database().await;
    let (locks, client) = (newcomer(database.url()), database.connection().await.unwrap());
    for sql in ["TRUNCATE lock_leases", "DELETE FROM lock_leases", "DROP TABLE lock_leases"] {
        let holder = Occupant::enter(locks.lock("k")).await;
        client.batch_execute(sql).await.unwrap();
        succeeds(&holder, &newcomer(database.url())).await.release().await.unwrap();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_step_of_the_servers_clock_stops_holders_before_a_rival_enters() {
    let clocks = lock_testkit::ShiftedClocks::new().unwrap();
    let server = PostgresServer::builder().clocks(&clocks).setting("fsync", "off");
    let server = server.start().await.unwrap();
    let (locks, acquainted) = (newcomer(server.url()), newcomer(server.url()));
    acquainted.lock("warm").run(|_| async {}).await.unwrap();
    for rival in [acquainted, newcomer(server.url())] {
        let holder = Occupant::enter(locks.lock("k")).await;
        clocks.step_wall_clock(60.0);
        succeeds(&holder, &rival).await.release().await.unwrap();
    }
}
