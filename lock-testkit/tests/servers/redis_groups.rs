use std::time::Duration;

use lock_testkit::{RedisCluster, RedisNode, RedisReplicaPair, RedisSentinel};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, AsyncTypedCommands};

/// A connection by the path that clients take.
async fn client_of(node: &RedisNode) -> MultiplexedConnection {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = redis::Client::open(node.url()).unwrap();
    client.get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

/// Writes `key`, and returns how many replicas confirmed it in time. Zero waits for ever.
async fn write(node: &RedisNode, key: &str, replicas: usize, millis: u32) -> usize {
    let mut pipe = redis::pipe();
    pipe.set(key, "value").ignore().cmd("WAIT").arg(replicas).arg(millis);
    pipe.query_async::<(usize,)>(&mut client_of(node).await).await.unwrap().0
}

async fn has(node: &RedisNode, key: &str) -> bool {
    node.connection().await.unwrap().exists(key).await.unwrap()
}

async fn redirect(node: &RedisNode, key: &str) -> String {
    let error = client_of(node).await.get(key).await.unwrap_err();
    format!("{} {}", error.code().unwrap(), error.redirect_node().unwrap().0)
}

#[tokio::test]
async fn a_primary_cut_off_from_its_replica_serves_clients_unconfirmed() {
    let pair = RedisReplicaPair::start().await.unwrap();
    assert_eq!(write(pair.primary(), "before", 1, 0).await, 1);
    for isolated in [pair.primary(), pair.replica()] {
        isolated.cut_off_from_peers().unwrap();
        let key = isolated.address().to_string();
        assert_eq!(write(pair.primary(), &key, 1, 200).await, 0);
        assert!(!has(pair.replica(), &key).await);
        isolated.reconnect().unwrap();
        pair.settle().await.unwrap();
        assert!(has(pair.replica(), &key).await);
    }
}

#[tokio::test]
async fn a_node_cut_off_from_everyone_is_silent_to_clients() {
    let pair = RedisReplicaPair::start().await.unwrap();
    let mut client = client_of(pair.primary()).await;
    pair.primary().cut_off().unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(200), client.ping()).await.is_err());
    pair.primary().reconnect().unwrap();
    client_of(pair.primary()).await.ping().await.unwrap();
}

#[tokio::test]
async fn a_pair_swaps_roles_and_keeps_them_over_a_restart() {
    let pair = RedisReplicaPair::builder().direct().start().await.unwrap();
    assert!(pair.primary().proxy().is_none() && pair.primary().cut_off().is_err());
    let old = pair.primary();
    write(old, "key", 1, 0).await;
    let new = pair.failover().await.unwrap();
    assert_eq!((new, old), (pair.primary(), pair.replica()));
    assert!(has(new, "key").await);
    old.restart().await.unwrap();
    assert_eq!(write(new, "later", 1, 0).await, 1);
    old.kill().unwrap();
    new.restart().await.unwrap();
    assert!(!has(new, "key").await);
    assert_eq!(write(new, "key", 0, 0).await, 0);
}

#[tokio::test]
async fn sentinels_replace_an_isolated_primary_and_demote_it_on_its_return() {
    let group = RedisSentinel::start().await.unwrap();
    let [a, b, c] = [0, 1, 2].map(|index| group.sentinels()[index].address());
    assert_eq!(group.url(), format!("redis+sentinel://{a},{b},{c}/locks?restart_grace=0s"));
    let old = group.primary().await.unwrap();
    assert_eq!(write(old, "confirmed", 2, 0).await, 2);

    old.cut_off_from_peers().unwrap();
    group.settle().await.unwrap();
    let new = group.primary().await.unwrap();
    assert_ne!(new, old);
    assert_eq!(write(old, "unconfirmed", 1, 100).await, 0);

    old.reconnect().unwrap();
    group.settle().await.unwrap();
    assert!(has(old, "confirmed").await && !has(old, "unconfirmed").await);
}

#[tokio::test]
async fn sentinels_fail_over_on_request_and_after_a_kill() {
    let group = RedisSentinel::start().await.unwrap();
    let first = group.primary().await.unwrap();
    let second = group.failover().await.unwrap();
    assert_ne!(second, first);
    group.sentinels()[0].restart().await.unwrap();
    group.settle().await.unwrap();
    assert_eq!(write(second, "key", 2, 0).await, 2);

    second.kill().unwrap();
    let third = group.failover().await.unwrap();
    second.restart().await.unwrap();
    group.settle().await.unwrap();
    assert!(group.replicas().await.unwrap().contains(&second));
    assert!(has(third, "key").await && has(second, "key").await);
}

#[tokio::test]
async fn each_side_of_a_sentinel_split_has_a_primary() {
    let group = RedisSentinel::start().await.unwrap();
    let (old, replicas) = (group.primary().await.unwrap(), group.replicas().await.unwrap());
    let side = [old, replicas[0]];
    group.split(&side).unwrap();
    group.settle().await.unwrap();
    assert_eq!(group.primary().await.unwrap(), replicas[1]);
    assert_eq!(write(old, "minority", 1, 0).await, 1);
    write(replicas[1], "majority", 0, 0).await;
    assert!(has(replicas[0], "minority").await && !has(replicas[1], "minority").await);

    side.iter().for_each(|node| node.reconnect().unwrap());
    group.settle().await.unwrap();
    assert!(has(replicas[0], "majority").await && !has(old, "minority").await);
}

#[tokio::test]
async fn a_cluster_replaces_a_primary_that_is_split_off_with_one_replica() {
    let cluster = RedisCluster::builder().replicas(2).start().await.unwrap();
    let old = cluster.primary_of("key").await.unwrap();
    let replicas = cluster.replicas_of("key").await.unwrap();
    let side = [old, replicas[0]];
    cluster.split(&side).unwrap();
    cluster.settle().await.unwrap();
    assert_eq!(cluster.primary_of("key").await.unwrap(), replicas[1]);

    side.iter().for_each(|node| node.reconnect().unwrap());
    cluster.settle().await.unwrap();
    assert_eq!(write(replicas[1], "key", 2, 0).await, 2);
    let strangers = RedisReplicaPair::start().await.unwrap();
    assert!(cluster.split(&[old, strangers.primary()]).is_err() && old.is_available());
}

#[tokio::test]
async fn a_slot_moves_step_by_step() {
    let cluster = RedisCluster::start().await.unwrap();
    let slot = RedisCluster::slot_of("tag");
    let from = cluster.primary_of("tag").await.unwrap();
    let to = cluster.primaries().await.unwrap().into_iter().find(|node| *node != from).unwrap();
    for key in ["{tag}a", "{tag}b", "{tag}c"] {
        write(from, key, 0, 0).await;
    }

    let transit = cluster.begin_move(slot, to).await.unwrap();
    transit.move_key("{tag}a").await.unwrap();
    assert_eq!(redirect(from, "{tag}a").await, format!("ASK {}", to.address()));
    assert!(has(from, "{tag}b").await);
    assert_eq!(transit.move_keys(1).await.unwrap(), 1);
    transit.finish().await.unwrap();
    assert_eq!(redirect(from, "{tag}c").await, format!("MOVED {}", to.address()));

    cluster.move_slot(slot, from).await.unwrap();
    assert_eq!(cluster.primary_of("tag").await.unwrap(), from);
    assert!(has(from, "{tag}a").await && has(from, "{tag}b").await && has(from, "{tag}c").await);
    assert!(cluster.move_slot(16_384, to).await.is_err());
}

#[tokio::test]
async fn a_cluster_fails_over_on_request_and_after_isolation() {
    let cluster = RedisCluster::builder().replicas(1).start().await.unwrap();
    let first = cluster.primary_of("key").await.unwrap();
    assert_eq!(write(first, "key", 1, 0).await, 1);
    let second = cluster.failover("key").await.unwrap();
    cluster.settle().await.unwrap();
    assert_eq!(cluster.replicas_of("key").await.unwrap(), [first]);

    second.cut_off_from_peers().unwrap();
    client_of(second).await.ping().await.unwrap();
    cluster.settle().await.unwrap();
    assert_eq!(cluster.primary_of("key").await.unwrap(), first);

    second.reconnect().unwrap();
    second.restart().await.unwrap();
    cluster.settle().await.unwrap();
    assert!(has(first, "key").await);
    assert_eq!(write(first, "key", 1, 0).await, 1);
}

#[tokio::test]
async fn a_cluster_fails_over_back_and_forth_with_no_pause() {
    let cluster = RedisCluster::builder().replicas(1).start().await.unwrap();
    let first = cluster.primary_of("key").await.unwrap();
    for _ in 0..2 {
        assert_ne!(cluster.failover("key").await.unwrap(), first);
        assert_eq!(cluster.failover("key").await.unwrap(), first);
    }
}

#[tokio::test]
async fn other_shards_serve_while_one_is_frozen() {
    let cluster = RedisCluster::builder().direct().start().await.unwrap();
    let [frozen, other] = [cluster.primary_of("a").await, cluster.primary_of("b").await];
    let (frozen, other) = (frozen.unwrap(), other.unwrap());
    frozen.freeze().unwrap();
    cluster.settle().await.unwrap();
    write(other, "b", 0, 0).await;
    assert!(cluster.failover("a").await.is_err());
    frozen.thaw().unwrap();
    cluster.settle().await.unwrap();
    write(frozen, "a", 0, 0).await;
}

#[tokio::test]
async fn a_single_node_owns_every_slot_and_refuses_to_cross_them() {
    let cluster = RedisCluster::single_node().await.unwrap();
    let mut client = client_of(&cluster.nodes()[0]).await;
    for key in ["a", "b", "{a}:b", "a{}b", "}a", "{{a}}", "{a", "é", ""] {
        client.set(key, "value").await.unwrap();
        let slot = redis::cmd("CLUSTER").arg("KEYSLOT").arg(key).query_async(&mut client).await;
        assert_eq!(slot, Ok(RedisCluster::slot_of(key)), "{key}");
    }
    assert_eq!(client.del(&["a", "b"]).await.unwrap_err().code(), Some("CROSSSLOT"));
    assert!(RedisCluster::builder().shards(0).start().await.is_err());
}

/// Fault schedules run in spawned tasks, so this must compile.
const _: fn() = || {
    tokio::spawn(async {
        RedisReplicaPair::start().await?.failover().await?;
        RedisSentinel::start().await?.failover().await?;
        let cluster = RedisCluster::start().await?;
        cluster.move_slot(0, cluster.failover("key").await?).await
    });
};
