//! A cluster that loses its data, under default settings.

use std::process::Command;

use lock_core::{LockGuard, LockManager, LossReason};
use lock_etcd::EtcdBackend;
use lock_testkit::EtcdCluster;

use crate::setup::LONG;

async fn client(cluster: &EtcdCluster) -> LockManager {
    LockManager::new(EtcdBackend::connect(cluster.url()).await.unwrap())
}

/// Its lease is so long that only the patrol can tell it.
async fn hold(locks: &LockManager, key: &str) -> LockGuard {
    locks.lock(key).ttl(LONG * 10).acquire().await.unwrap()
}

async fn stops_before_a_newcomer_enters(cluster: &EtcdCluster, holder: &LockGuard) {
    let newcomer = LockManager::new(EtcdBackend::builder(cluster.url()).connect_lazy().unwrap());
    let _next = newcomer.lock(holder.key()).wait(LONG).acquire().await.unwrap();
    assert!(!holder.is_held(), "two holders");
}

#[tokio::test]
async fn an_empty_restart_stops_holders_before_it_grants_again() {
    let cluster = EtcdCluster::start().await.unwrap();
    let (holder, member) = (hold(&client(&cluster).await, "k").await, &cluster.members()[0]);
    member.kill();
    std::fs::remove_dir_all(member.data_directory()).unwrap();
    member.restart().await.unwrap();
    stops_before_a_newcomer_enters(&cluster, &holder).await;
}

#[tokio::test]
async fn so_does_the_deletion_of_the_prefix() {
    let cluster = EtcdCluster::start().await.unwrap();
    let holder = hold(&client(&cluster).await, "k").await;
    cluster.run(&["del", "--prefix", "lock:"]).await.unwrap();
    stops_before_a_newcomer_enters(&cluster, &holder).await;
}

#[tokio::test]
async fn an_old_copy_of_the_data_stops_only_the_holders_that_it_lacks() {
    let (cluster, copies) = (EtcdCluster::start().await.unwrap(), tempfile::tempdir().unwrap());
    let (locks, member) = (client(&cluster).await, &cluster.members()[0]);
    let early = hold(&locks, "early").await;
    let (data, copy) = (member.data_directory(), copies.path().join("data"));
    member.freeze().unwrap();
    assert!(Command::new("cp").arg("-a").arg(&data).arg(&copy).status().unwrap().success());
    member.thaw().unwrap();
    let late = hold(&locks, "late").await;
    let marker = async || cluster.run(&["get", "lock:%store.marker"]).await.unwrap();
    let old_marker = marker().await;

    member.kill();
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(&copy, &data).unwrap();
    member.restart().await.unwrap();
    assert_eq!(tokio::time::timeout(LONG, late.lost()).await.unwrap(), LossReason::Gone);
    locks.lock("late").wait(LONG).run(|_| async {}).await.unwrap();
    assert!(early.is_held());
    assert_ne!(marker().await, old_marker, "other processes were not told");
}

#[tokio::test]
async fn a_marker_from_another_cluster_starts_a_grace() {
    let cluster = EtcdCluster::start().await.unwrap();
    cluster.run(&["put", "lock:%store.marker", "1234 from a snapshot"]).await.unwrap();
    let backend = EtcdBackend::builder(cluster.url()).restart_grace(LONG).connect_lazy().unwrap();
    let error = LockManager::new(backend).check().await.unwrap_err();
    assert!(error.to_string().contains("grants nothing"), "{error}");
}

#[tokio::test]
async fn so_does_a_snapshot_that_is_restored_under_the_same_cluster_id() {
    let (cluster, folder) = (EtcdCluster::start().await.unwrap(), tempfile::tempdir().unwrap());
    let (locks, member) = (client(&cluster).await, &cluster.members()[0]);
    for _ in 0..20 {
        locks.lock("k").run(|_| async {}).await.unwrap();
    }
    let snapshot = folder.path().join("snapshot").display().to_string();
    cluster.run(&["snapshot", "save", &snapshot]).await.unwrap();
    let listed = cluster.run(&["member", "list"]).await.unwrap();
    let [name, peer] = [2, 3].map(|field| listed.split(", ").nth(field).unwrap());
    // Not held by now, so that only the newcomer can notice the restore.
    locks.lock("k").run(|_| async {}).await.unwrap();

    member.kill();
    std::fs::remove_dir_all(member.data_directory()).unwrap();
    // Version 3.6 has moved this command to a tool of its own.
    let etcdctl = std::path::PathBuf::from(cluster.etcdctl().get_program());
    let tool = Some(etcdctl.with_file_name("etcdutl")).filter(|it| it.exists()).unwrap_or(etcdctl);
    let mut restore = Command::new(tool);
    restore.args(["snapshot", "restore", &snapshot, "--name", name]);
    restore.args([
        "--initial-cluster",
        &format!("{name}={peer}"),
        "--initial-advertise-peer-urls",
        peer,
    ]);
    let restored = restore.arg("--data-dir").arg(member.data_directory()).output().unwrap();
    assert!(restored.status.success(), "{restored:?}");
    member.restart().await.unwrap();

    let newcomer = EtcdBackend::builder(cluster.url()).restart_grace(LONG).connect_lazy().unwrap();
    let error = LockManager::new(newcomer).check().await.unwrap_err();
    assert!(error.to_string().contains("grants nothing"), "{error}");
}
