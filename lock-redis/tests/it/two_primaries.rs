//! A replica is promoted, or a name repointed, while the old primary still serves some clients.

use lock_core::LockManager;
use lock_testkit::{Proxy, RedisReplicaPair, RedisServer};

use crate::support::{Admin, Occupant, TTL, eventually, newcomer, succeeds};

/// A name that leads to the pair's primary, and a client that has connected through it.
async fn behind_a_name(pair: &RedisReplicaPair) -> (Proxy, LockManager) {
    let name = Proxy::start(pair.primary().address()).unwrap();
    let locks = newcomer(&format!("redis://{}", name.address()));
    locks.lock("warm").run(|_| async {}).await.unwrap();
    (name, locks)
}

async fn cut_replication(pair: &RedisReplicaPair) {
    pair.primary().cut_off_from_peers().unwrap();
    Admin(pair.primary().connection().await.unwrap()).run("CLIENT KILL TYPE replica").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repointed_name_is_followed_though_old_connections_stay_open() {
    let pair = RedisReplicaPair::start().await.unwrap();
    let ((name, a), (idle_name, idle)) = tokio::join!(behind_a_name(&pair), behind_a_name(&pair));
    let replicated = Occupant::enter(a.lock("replicated")).await;
    cut_replication(&pair).await;
    let holder = Occupant::enter(a.lock("k")).await;
    let promoted = pair.failover().await.unwrap();

    let (b, cached) = (newcomer(&promoted.url()), async {
        // As if these clients had the old address in a DNS cache.
        tokio::time::sleep(TTL * 2).await;
        [&name, &idle_name].map(|name| name.set_upstream(promoted.address()))
    });
    let _guard = tokio::join!(succeeds(&holder, &b), cached).0;
    for late in [&a, &idle] {
        assert!(late.lock("k").try_acquire().await.unwrap().is_none(), "two holders");
    }
    assert!(replicated.is_inside(), "a lock that survived was given up");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_reaches_only_the_old_primary_stops_in_time() {
    let pair = RedisReplicaPair::start().await.unwrap();
    let (name, a) = behind_a_name(&pair).await;
    cut_replication(&pair).await;
    let holder = Occupant::enter(a.lock("k")).await;
    tokio::time::sleep(TTL).await;
    let promoted = pair.failover().await.unwrap();
    let out_of_reach = Proxy::start(promoted.address()).unwrap();
    out_of_reach.go_silent();
    name.set_upstream(out_of_reach.address());

    let _guard = succeeds(&holder, &newcomer(&promoted.url())).await;
    assert!(a.lock("k").try_acquire().await.is_err(), "the old primary grants");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_that_is_repointed_to_an_unrelated_server_is_followed_too() {
    let (old, new) = tokio::try_join!(RedisServer::start(), RedisServer::start()).unwrap();
    let name = Proxy::start(old.address()).unwrap();
    let a = newcomer(&old.url_via(name.address()));
    let holder = Occupant::enter(a.lock("k")).await;
    name.set_upstream(new.address());
    let guard = succeeds(&holder, &newcomer(&new.url())).await;

    // Its waiters must listen on the new server too.
    let waiter = tokio::spawn(a.lock("k").run(|_| async {}));
    let admin = Admin(new.connection().await.unwrap());
    eventually("it subscribes", async || admin.figure("pubsub_channels:").await == 1).await;
    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_takes_writes_grants_nothing() {
    let pair = RedisReplicaPair::builder().config("replica-read-only", "no").start().await.unwrap();
    let refusal = lock_redis::RedisBackend::connect(pair.replica().url()).await.unwrap_err();
    assert!(refusal.to_string().contains("is a replica"), "{refusal}");
    let attempt = newcomer(&pair.replica().url()).lock("k").try_acquire().await;
    assert!(crate::support::cause(attempt).contains("is a replica"));
}
