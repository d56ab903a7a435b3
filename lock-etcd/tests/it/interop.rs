//! `etcdctl lock`, which is Go's `concurrency.Mutex`, on the same names.

use std::process::Stdio;

use lock_core::LockManager;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::setup::{manager, shared, until_waiting};

/// Holds its lock from when it prints its key until it is told to end.
struct Etcdctl(Child, Lines<BufReader<ChildStdout>>);

impl Etcdctl {
    async fn lock(name: &str) -> Self {
        let mut command = Command::from(shared().await.etcdctl());
        command.args(["lock", name]).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    async fn holds(&mut self) {
        self.1.next_line().await.unwrap().expect("etcdctl ended");
    }

    async fn waits(&mut self) {
        let moment = std::time::Duration::from_millis(300);
        assert!(tokio::time::timeout(moment, self.holds()).await.is_err(), "etcdctl got in");
    }

    async fn unlock(mut self) {
        let id = self.0.id().unwrap().to_string();
        assert!(Command::new("sh").args(["-c", "kill $0", &id]).status().await.unwrap().success());
        self.0.wait().await.unwrap();
    }
}

async fn without_prefix() -> LockManager {
    manager(shared().await.url() + "?prefix=").await
}

#[tokio::test]
async fn both_kinds_of_client_wait_in_one_queue() {
    let (locks, name) = (without_prefix().await, "/jobs/100%");
    let mut first = Etcdctl::lock(name).await;
    first.holds().await;
    assert!(locks.lock(name).shared().try_acquire().await.unwrap().is_none());
    assert_eq!(locks.inspect(name).await.unwrap().holders[0].caller, None);

    let second = tokio::spawn(locks.lock(name).acquire());
    until_waiting(&locks, name, 1).await;
    let mut third = Etcdctl::lock(name).await;
    until_waiting(&locks, name, 2).await;
    let fourth = tokio::spawn(locks.lock(name).shared().acquire());
    until_waiting(&locks, name, 3).await;
    assert!(!second.is_finished());

    first.unlock().await;
    let second = second.await.unwrap().unwrap();
    third.waits().await;
    second.release().await.unwrap();
    third.holds().await;
    assert!(!fourth.is_finished());
    third.unlock().await;
    let _reader = fourth.await.unwrap().unwrap();
    Etcdctl::lock(name).await.waits().await;
}

#[tokio::test]
async fn a_lock_is_not_held_up_by_one_whose_name_goes_on_from_its_own() {
    for locks in [without_prefix().await, manager(shared().await.url()).await] {
        let _inner = locks.lock("tree/leaf").acquire().await.unwrap();
        let outer = locks.lock("tree").try_acquire().await.unwrap().unwrap();
        assert!(locks.lock("tree").try_acquire().await.unwrap().is_none());
        outer.release().await.unwrap();
        let _outer = locks.lock("tree").acquire().await.unwrap();
        let listed = locks.list("tree").await.unwrap();
        assert_eq!(listed.iter().map(|lock| &lock.key).collect::<Vec<_>>(), ["tree", "tree/leaf"]);
    }
}

#[tokio::test]
async fn only_an_insistent_release_removes_a_foreign_holder() {
    let (locks, mut holder) = (without_prefix().await, Etcdctl::lock("foreign").await);
    holder.holds().await;
    assert_eq!(locks.force_release("foreign").await.unwrap(), 0);
    assert_eq!(locks.force_release_now("foreign").await.unwrap(), 1);
    assert!(locks.inspect("foreign").await.unwrap().is_free());
}
