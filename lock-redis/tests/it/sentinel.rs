//! Following a Sentinel group.

use std::time::Duration;

use lock_core::LockManager;
use lock_redis::RedisBackend;
use lock_testkit::{Proxy, RedisSentinel};

use crate::connecting::{as_documented_user, assert_nothing_was_denied, documented_acl, exercise};
use crate::replicas::{outlives_a_failover, shrugs_off};
use crate::support::{Admin, Occupant, cause, eventually, manager, newcomer, succeeds};

#[tokio::test]
async fn a_held_lock_and_its_client_follow_a_crash_of_the_primary() {
    let group = RedisSentinel::start().await.unwrap();
    let (a, b) = (manager(&group.url()).await, manager(&group.url()).await);
    let guard = a.lock("k").acquire().await.unwrap();
    group.primary().await.unwrap().kill().unwrap();
    group.settle().await.unwrap();

    outlives_a_failover(guard, &b).await;
}

#[tokio::test]
async fn a_primary_that_is_cut_off_from_its_peers_grants_nothing() {
    // The sentinels go on naming it, and it soon reports that it has no replicas.
    let group =
        RedisSentinel::builder().failure_timeout(Duration::from_mins(1)).start().await.unwrap();
    let old_client = manager(&group.url()).await;
    let primary = group.primary().await.unwrap();
    primary.cut_off_from_peers().unwrap();
    let admin = Admin(primary.connection().await.unwrap());
    admin.run("CLIENT KILL TYPE replica").await;
    assert_eq!(admin.figure("connected_slaves:").await, 0);

    let new_client = manager(&group.url()).await;
    let (old, new) = tokio::join!(old_client.lock("a").acquire(), new_client.lock("b").acquire());
    assert!(cause(old).contains("replicas") && cause(new).contains("replicas"));
}

#[tokio::test]
async fn a_demoted_primary_is_left_while_it_still_takes_writes() {
    let group = RedisSentinel::start().await.unwrap();
    let locks = manager(&group.url()).await;
    let old = group.primary().await.unwrap();
    old.cut_off_from_peers().unwrap();
    group.settle().await.unwrap();

    let _guard = locks.lock("k").acquire().await.unwrap();
    assert!(Admin(group.primary().await.unwrap().connection().await.unwrap()).has("k").await);
    assert!(!Admin(old.connection().await.unwrap()).has("k").await);
}

#[tokio::test]
async fn a_minority_of_frozen_nodes_stops_nothing() {
    let group =
        RedisSentinel::builder().failure_timeout(Duration::from_mins(1)).start().await.unwrap();
    for node in group.nodes() {
        Admin(node.connection().await.unwrap()).run(&documented_acl()).await;
    }
    let primary = Admin(group.primary().await.unwrap().connection().await.unwrap());
    group.replicas().await.unwrap()[0].freeze().unwrap();
    group.sentinels()[0].freeze().unwrap();
    exercise(&manager(&as_documented_user(&group.url())).await).await;
    assert_nothing_was_denied(&primary).await;

    let misnamed = group.url().replace(&format!("/{}", group.name()), "/nobody");
    let error = RedisBackend::connect(misnamed).await.unwrap_err().to_string();
    assert!(error.contains("no primary named \"nobody\""), "{error}");
}

/// A client whose links to the sentinels can be silenced.
async fn linked_client(group: &RedisSentinel) -> (LockManager, Vec<Proxy>) {
    let links = group.sentinels().iter().map(|sentinel| Proxy::start(sentinel.address()).unwrap());
    let links: Vec<Proxy> = links.collect();
    let addresses: Vec<String> = links.iter().map(|link| link.address().to_string()).collect();
    let locks = newcomer(&format!("redis+sentinel://{}/{}", addresses.join(","), group.name()));
    locks.lock("warm").run(|_| async {}).await.unwrap();
    (locks, links)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_on_the_side_without_sentinels_stops_in_time() {
    let group = RedisSentinel::start().await.unwrap();
    let (a, links) = linked_client(&group).await;

    group.split(&[group.primary().await.unwrap(), group.replicas().await.unwrap()[0]]).unwrap();
    // A majority of the data nodes has this lock, but not the one that will be promoted.
    let holder = Occupant::enter(a.lock("k")).await;
    links.iter().for_each(Proxy::go_silent);
    group.settle().await.unwrap();
    let _guard = succeeds(&holder, &newcomer(&group.url())).await;
    assert!(a.lock("k").try_acquire().await.is_err(), "the old primary grants");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_former_primary_that_returns_across_a_split_lets_no_second_holder_in() {
    let group = RedisSentinel::start().await.unwrap();
    let former = group.primary().await.unwrap();
    former.kill().unwrap();
    group.settle().await.unwrap();
    let (a, links) = linked_client(&group).await;
    // Every replica that is up has this lock.
    let holder = Occupant::enter(a.lock("k")).await;

    let others: Vec<_> = group.nodes().iter().filter(|node| node.is_available()).collect();
    links.iter().for_each(Proxy::go_silent);
    group.split(&others).unwrap();
    former.restart().await.unwrap();
    group.settle().await.unwrap();
    let _guard = succeeds(&holder, &newcomer(&group.url())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_that_are_down_cost_no_lock_while_every_replica_answers() {
    let group = RedisSentinel::start().await.unwrap();
    let locks = newcomer(&group.url());
    let holder = Occupant::enter(locks.lock("k").ttl(Duration::from_secs(3))).await;
    group.sentinels()[0].kill().unwrap();
    group.sentinels()[1..].iter().for_each(|sentinel| sentinel.freeze().unwrap());
    for _ in 0..8 {
        locks.lock("other").run(|_| tokio::time::sleep(Duration::from_secs(1))).await.unwrap();
    }
    assert!(holder.is_inside());
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_that_die_cost_no_lock_before_the_sentinels_notice() {
    let group =
        RedisSentinel::builder().failure_timeout(Duration::from_mins(1)).start().await.unwrap();
    let replicas = group.replicas().await.unwrap();
    shrugs_off(&group.url(), || replicas.iter().for_each(|one| one.freeze().unwrap())).await;
}

#[tokio::test]
async fn a_replica_that_is_not_announced_is_waited_for() {
    let group =
        RedisSentinel::builder().failure_timeout(Duration::from_mins(1)).start().await.unwrap();
    for replica in group.replicas().await.unwrap() {
        Admin(replica.connection().await.unwrap()).run("CONFIG SET replica-announced no").await;
    }
    for sentinel in group.sentinels() {
        let (admin, list) =
            (Admin(sentinel.connection().await.unwrap()), "SENTINEL REPLICAS locks");
        let hidden = async || admin.ask::<Vec<redis::Value>>(list).await.is_empty();
        eventually("the replicas are hidden", hidden).await;
    }
    let primary = group.primary().await.unwrap();
    primary.cut_off_from_peers().unwrap();
    Admin(primary.connection().await.unwrap()).run("CLIENT KILL TYPE replica").await;
    assert!(cause(manager(&group.url()).await.lock("k").acquire().await).contains("replicas"));
}
