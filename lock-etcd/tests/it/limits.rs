//! A full database, and what calls leave behind in it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::{LockError, LockManager, LossReason};
use lock_testkit::{EtcdCluster, eventually};

use crate::setup::{LONG, connect, manager, shared};

#[tokio::test]
async fn a_full_database_is_named_to_callers_and_holders() {
    let cluster = EtcdCluster::builder().setting("quota-backend-bytes", 1 << 20);
    let cluster = cluster.start().await.unwrap();
    let locks = manager(cluster.url()).await;
    let body = async |_| {
        let filler = "x".repeat(100_000);
        while cluster.run(&["put", "filler", &filler]).await.is_ok() {}
        std::future::pending::<()>().await;
    };
    let loss = locks.lock("held").ttl(Duration::from_secs(2)).run(body).await.unwrap_err();
    assert!(matches!(loss, LockError::Lost { reason: LossReason::Expired, .. }), "{loss}");
    for error in [loss, locks.check().await.unwrap_err(), locks.describe().await.unwrap_err()] {
        assert!(error.to_string().contains("compaction"), "{error}");
    }

    let header = cluster.run(&["get", "none", "-w", "fields"]).await.unwrap();
    let revision = header.lines().find_map(|line| line.strip_prefix("\"Revision\" : ")).unwrap();
    for cure in [&["compact", "--physical", revision][..], &["defrag"], &["alarm", "disarm"]] {
        cluster.run(cure).await.unwrap();
    }
    locks.lock("held").wait(LONG).run(|_| async {}).await.unwrap();
}

/// etcd walks past every name that a lock has had, until it is compacted.
#[tokio::test]
async fn a_lock_uses_few_names_however_often_it_is_taken() {
    let cluster = EtcdCluster::start().await.unwrap();
    let (locks, mut watch) =
        (manager(cluster.url()).await, tokio::process::Command::from(cluster.etcdctl()));
    join_all((0..4).map(async |_| {
        for _ in 0..150 {
            locks.lock("k").run(|_| async {}).await.unwrap();
        }
    }))
    .await;
    locks.lock("last").run(|_| async {}).await.unwrap();

    watch.args(["watch", "--prefix", "lock:", "--rev", "1"]).stdout(std::process::Stdio::piped());
    let mut watch = watch.kill_on_drop(true).spawn().unwrap();
    let output = tokio::io::BufReader::new(watch.stdout.take().unwrap());
    let (mut lines, mut names) =
        (tokio::io::AsyncBufReadExt::split(output, b'\n'), BTreeSet::new());
    while let Some(line) = lines.next_segment().await.unwrap().filter(|it| it != b"lock:last/s0") {
        names.extend(line.starts_with(b"lock:k/").then_some(line));
    }
    assert!((2..300).contains(&names.len()), "{} names", names.len());
}

#[tokio::test]
async fn a_thousand_of_the_longest_keys_fit_in_etcds_requests() {
    // It is about their size. On a busy machine, so many megabytes outlast the usual timeout.
    let backend = connect(shared().await.url() + "?prefix=long:").await;
    let locks = LockManager::builder(backend).store_timeout(LONG).build();
    let keys = (0..1000).map(|n| format!("{n:/<2048}"));
    locks.lock_all(keys).label("l".repeat(256)).run(|_| async {}).await.unwrap();
    eventually("they are released", async || locks.list("").await.unwrap().is_empty()).await;
}

#[tokio::test]
async fn a_forced_release_reaches_a_holder_long_before_its_renewal() {
    let (holder, operator) =
        (manager(shared().await.url()).await, manager(shared().await.url()).await);
    let guard = holder.lock("forced").ttl(LONG * 10).acquire().await.unwrap();
    assert!(!operator.force_release_holder("forced", guard.fence() + 1).await.unwrap());
    assert!(operator.force_release_holder("forced", guard.fence()).await.unwrap());
    assert_eq!(tokio::time::timeout(LONG, guard.lost()).await.unwrap(), LossReason::Revoked);
}

/// A new leader restarts every lease, so a long one must not be used up on short terms.
#[tokio::test]
async fn a_short_lock_never_gets_the_end_of_a_long_lease() {
    let cluster = EtcdCluster::start().await.unwrap();
    let locks = manager(cluster.url()).await;
    locks.lock("long").ttl(Duration::from_secs(4)).run(|_| async {}).await.unwrap();
    tokio::time::sleep(Duration::from_millis(3200)).await;
    let _short = locks.lock("short").ttl(Duration::from_secs(1)).acquire().await.unwrap();
    let entry = cluster.run(&["get", "lock:short/s0", "-w", "fields"]).await.unwrap();
    let id: i64 =
        entry.lines().find_map(|it| it.strip_prefix("\"Lease\" : ")).unwrap().parse().unwrap();
    let lease = cluster.run(&["lease", "timetolive", &format!("{id:x}")]).await.unwrap();
    assert!(lease.contains("TTL(2s)"), "{lease}");
}
