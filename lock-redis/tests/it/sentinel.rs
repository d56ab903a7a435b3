//! Following a Sentinel group.

use std::time::Duration;

use lock_redis::RedisBackend;
use lock_testkit::RedisSentinel;

use crate::connecting::{as_documented_user, assert_nothing_was_denied, documented_acl, exercise};
use crate::replicas::outlives_a_failover;
use crate::support::{Admin, cause, manager};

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
        RedisSentinel::builder().failure_timeout(Duration::from_secs(60)).start().await.unwrap();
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
        RedisSentinel::builder().failure_timeout(Duration::from_secs(60)).start().await.unwrap();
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
