//! Redis Cluster: slots, migration and failover.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use lock_core::LockManager;
use lock_redis::RedisBackend;
use lock_testkit::{RedisCluster, RedisNode};
use tokio::time::sleep;

use crate::connecting::{as_documented_user, assert_nothing_was_denied, documented_acl, exercise};
use crate::replicas::{outlives_a_failover, shrugs_off};
use crate::support::{Admin, Occupant, TTL, cause, manager, newcomer, succeeds};
use crate::unchecked::needs;

const STEADY: Duration = Duration::from_mins(1);

async fn other_primary<'a>(cluster: &'a RedisCluster, key: &str) -> &'a RedisNode {
    let owner = cluster.primary_of(key).await.unwrap().address();
    cluster.primaries().await.unwrap().into_iter().find(|node| node.address() != owner).unwrap()
}

#[tokio::test]
async fn keys_with_braces_are_distinct_locks_under_contention() {
    let cluster = RedisCluster::builder().failure_timeout(STEADY).start().await.unwrap();
    let keys = ["a", "{a}:b", "a{}b", "}a", "{{a}}", "{}{a}", "{a"];
    // A plain URL of one node is enough.
    for prefix in ["lock:", "", "}", "{app}:"] {
        let backend =
            RedisBackend::builder(cluster.nodes()[0].url()).prefix(prefix).connect_lazy().unwrap();
        let locks = LockManager::new(backend);
        locks.lock_all(keys).wait(Duration::ZERO).run(|_| async {}).await.unwrap();
        let inside = keys.map(|_| Cell::new(false));
        let calls = keys.iter().zip(&inside).cycle().take(35).map(|(key, inside)| {
            locks.lock(*key).run(|_| async {
                assert!(!inside.replace(true));
                sleep(Duration::from_millis(2)).await;
                inside.set(false);
            })
        });
        try_join_all(calls).await.unwrap();
    }
}

#[tokio::test]
async fn the_documented_acl_is_enough_on_a_cluster() {
    let cluster = RedisCluster::builder().failure_timeout(STEADY).start().await.unwrap();
    let admins =
        join_all(cluster.nodes().iter().map(async |node| Admin(node.connection().await.unwrap())))
            .await;
    for admin in &admins {
        admin.run(&format!("{} +cluster|slots +cluster|nodes +asking", documented_acl())).await;
    }
    exercise(&manager(&as_documented_user(&cluster.url())).await).await;
    join_all(admins.iter().map(assert_nothing_was_denied)).await;
}

#[tokio::test]
async fn locks_are_renewed_and_released_at_every_stage_of_a_long_migration() {
    let cluster = RedisCluster::builder().failure_timeout(STEADY).start().await.unwrap();
    let locks = manager(&cluster.url()).await;
    let take = |key: &str| locks.lock(format!("{{s}}{key}")).ttl(TTL);
    let (kept, early, late) =
        tokio::try_join!(take("kept").acquire(), take("early").acquire(), take("late").acquire())
            .unwrap();
    let readers =
        tokio::try_join!(take("read").shared().acquire(), take("read").shared().acquire()).unwrap();

    let target = other_primary(&cluster, "s").await;
    let transit = cluster.begin_move(RedisCluster::slot_of("s"), target).await.unwrap();
    transit.move_key("lock:{s}late").await.unwrap();
    sleep(TTL * 2).await;
    early.release().await.unwrap();
    late.release().await.unwrap();
    for node in cluster.nodes() {
        let keys = Admin(node.connection().await.unwrap()).keys().await;
        assert!(
            !keys.iter().any(|key| key.ends_with("early") || key.ends_with("late")),
            "{keys:?}"
        );
    }
    transit.move_all_keys().await.unwrap();
    sleep(TTL * 2).await;

    // A grant waits for the migration to end, and never sees half of a lock.
    let (newcomer, finished) = tokio::join!(take("kept").try_acquire(), async {
        sleep(TTL / 3).await;
        transit.finish().await
    });
    finished.unwrap();
    assert!(newcomer.unwrap().is_none());
    let fence = kept.fence();
    tokio::try_join!(kept.release(), readers.0.release(), readers.1.release()).unwrap();
    assert_eq!(Admin(target.connection().await.unwrap()).keys().await, [""; 0]);
    assert!(take("kept").acquire().await.unwrap().fence() > fence);
}

#[tokio::test]
async fn a_frozen_shard_stalls_no_lock_or_renewal_on_the_others() {
    let cluster = RedisCluster::builder().failure_timeout(STEADY).start().await.unwrap();
    let locks = manager(&cluster.url()).await;
    let frozen = cluster.primary_of("lock:0").await.unwrap();
    let (mut doomed, mut healthy) = (Vec::new(), Vec::new());
    for key in (0..60).map(|n| n.to_string()) {
        let on_frozen =
            cluster.primary_of(&format!("lock:{key}")).await.unwrap().address() == frozen.address();
        if on_frozen { &mut doomed } else { &mut healthy }
            .push((key.clone(), locks.lock(key).ttl(TTL).acquire().await.unwrap()));
    }
    frozen.freeze().unwrap();
    join_all(doomed.iter().map(|(_, guard)| guard.lost())).await;
    sleep(TTL).await;

    let newcomer = manager(&cluster.url()).await;
    for (key, guard) in healthy {
        guard.release().await.unwrap();
        assert!(newcomer.lock(key).try_acquire().await.unwrap().is_some());
    }
}

#[tokio::test]
async fn a_client_that_was_given_one_node_goes_on_without_it() {
    let cluster = RedisCluster::builder().failure_timeout(STEADY).start().await.unwrap();
    let seed = other_primary(&cluster, "lock:k").await;
    let locks = manager(&seed.url()).await;
    let guard = locks.lock("k").acquire().await.unwrap();
    seed.kill().unwrap();

    guard.release().await.unwrap();
    assert!(locks.lock("k").try_acquire().await.unwrap().is_some());
}

#[tokio::test]
async fn a_held_lock_and_its_client_follow_a_crash_of_the_primary() {
    let cluster = RedisCluster::builder().replicas(1).start().await.unwrap();
    let (a, b) = (manager(&cluster.url()).await, manager(&cluster.url()).await);
    let guard = a.lock("k").acquire().await.unwrap();
    cluster.primary_of("lock:k").await.unwrap().kill().unwrap();
    cluster.settle().await.unwrap();

    outlives_a_failover(guard, &b).await;
}

#[tokio::test]
async fn a_primary_that_is_cut_off_from_its_peers_grants_nothing() {
    let cluster =
        RedisCluster::builder().replicas(1).failure_timeout(STEADY).start().await.unwrap();
    let old_client = manager(&cluster.url()).await;
    let primary = cluster.primary_of("s").await.unwrap();
    primary.cut_off_from_peers().unwrap();
    let admin = Admin(primary.connection().await.unwrap());
    admin.run("CLIENT KILL TYPE replica").await;
    assert_eq!(admin.figure("connected_slaves:").await, 0);

    let new_client = manager(&cluster.url()).await;
    let (old, new) =
        tokio::join!(old_client.lock("{s}a").acquire(), new_client.lock("{s}b").acquire());
    assert!(cause(old).contains("replicas") && cause(new).contains("replicas"));
}

#[tokio::test]
async fn a_cluster_that_forbids_cluster_nodes_needs_min_replicas() {
    let cluster =
        RedisCluster::builder().replicas(1).failure_timeout(STEADY).start().await.unwrap();
    for node in cluster.nodes() {
        let admin = Admin(node.connection().await.unwrap());
        admin.run(&format!("{} +cluster|slots +asking", documented_acl())).await;
    }
    needs(&as_documented_user(&cluster.url()), &["min_replicas=1"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flushed_shard_stops_its_own_holders_and_no_others() {
    let cluster = RedisCluster::builder().failure_timeout(STEADY).start().await.unwrap();
    let (a, flushed) = (newcomer(&cluster.url()), cluster.primary_of("lock:k").await.unwrap());
    assert!(cluster.primary_of("lock:b").await.unwrap() != flushed);
    let (holder, bystander) =
        tokio::join!(Occupant::enter(a.lock("k")), Occupant::enter(a.lock("b")));
    Admin(flushed.connection().await.unwrap()).run("FLUSHALL").await;
    drop(succeeds(&holder, &newcomer(&cluster.url())).await);
    assert!(bystander.is_inside());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_whose_primary_keeps_one_replica_in_a_split_stops_in_time() {
    let builder = RedisCluster::builder().replicas(2).failure_timeout(Duration::from_secs(3));
    let cluster = builder.start().await.unwrap();
    let a = newcomer(&cluster.url());
    a.lock("k").run(|_| async {}).await.unwrap();
    let replica = cluster.replicas_of("lock:k").await.unwrap()[0];
    cluster.split(&[cluster.primary_of("lock:k").await.unwrap(), replica]).unwrap();
    let holder = Occupant::enter(a.lock("k")).await;
    cluster.settle().await.unwrap();
    drop(succeeds(&holder, &newcomer(&cluster.url())).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_dies_costs_no_lock_before_the_cluster_notices() {
    let cluster =
        RedisCluster::builder().replicas(1).failure_timeout(STEADY).start().await.unwrap();
    let replica = cluster.replicas_of("lock:k").await.unwrap()[0];
    shrugs_off(&cluster.url(), || replica.kill().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_that_returns_keeps_the_locks_that_its_flushed_predecessor_gave() {
    const LAST_SLOT: u16 = 16383;
    let cluster = RedisCluster::builder().replicas(1).start().await.unwrap();
    let (locks, first) =
        (manager(&cluster.url()).await, cluster.primary_of("lock:b").await.unwrap());
    let visit = async || locks.lock("b").run(|_| async {}).await.unwrap();
    visit().await;
    // The successor then keeps its marker in another slot, and the flush leaves none in the first.
    assert!(cluster.primary_of_slot(LAST_SLOT).await.unwrap() != first);
    cluster.move_slot(LAST_SLOT, first).await.unwrap();
    let successor = cluster.failover("lock:b").await.unwrap();
    visit().await;
    Admin(successor.connection().await.unwrap()).run("FLUSHALL").await;
    visit().await;

    let guard = locks.lock("b").acquire().await.unwrap();
    cluster.failover("lock:b").await.unwrap();
    locks.lock("{lock:b}").run(|_| async {}).await.unwrap();
    guard.release().await.unwrap();
}
