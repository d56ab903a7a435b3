//! What a child of `fork` may do with what it inherits.

#![allow(unsafe_code, reason = "fork has no safe form")]

use std::io::{BufRead, BufReader, Write, pipe};
use std::time::Duration;

use lock_core::backend::OwnerToken;
use lock_core::{LockError, LockManager, LossReason};
use lock_redis::RedisBackend;
use lock_testkit::RedisServer;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use tokio::runtime::{Builder, Runtime};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn manager(url: &str) -> LockManager {
    LockManager::new(RedisBackend::builder(url).connect_lazy().unwrap())
}

/// Runs `work` in a child, and gives the line that it made.
fn in_child(work: impl FnOnce() -> String) -> String {
    let (reader, mut writer) = pipe().unwrap();
    // SAFETY: the only other thread is a watchdog, which is asleep between renewals.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            nix::unistd::alarm::set(20);
            let line = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            let said = line.is_ok_and(|line| writeln!(writer, "{line}").is_ok());
            std::process::exit(i32::from(!said))
        }
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 0));
            BufReader::new(reader).lines().next().unwrap().unwrap()
        }
    }
}

fn children_do_not_share_a_lock(url: &str) {
    OwnerToken::random();
    let unused = manager(url);
    // Each exits with its guard forgotten, so the first still holds the key when the second asks.
    let take = |locks: &LockManager| {
        let guard = runtime().block_on(locks.lock("twins").try_acquire()).unwrap();
        let holder = runtime().block_on(locks.inspect("twins")).unwrap().holders.remove(0);
        let is_own = holder.caller.unwrap().process == std::process::id();
        format!("{} {is_own}", guard.map(std::mem::forget).is_some())
    };
    assert_eq!(in_child(|| take(&unused)), "true true");
    assert_eq!(in_child(|| take(&unused)), "false false");
    assert_eq!(in_child(|| take(&manager(url))), "false false");
}

fn a_manager_in_use_refuses_and_its_locks_stay_with_the_parent(url: &str) {
    let locks = manager(url);
    let take = |key| locks.lock(key).ttl(Duration::from_mins(5)).acquire_blocking();
    let mut guards = vec![take("dropped").unwrap(), take("released").unwrap()];
    let refusal = in_child(|| {
        assert_eq!(runtime().block_on(guards[0].lost()), LossReason::Forked);
        let released = guards.pop().unwrap().release_blocking();
        assert!(matches!(released, Err(LockError::Lost { reason: LossReason::Forked, .. })));
        guards.clear();
        runtime().block_on(locks.shutdown());
        assert!(take("other").is_err());
        runtime().block_on(locks.lock("other").acquire()).unwrap_err().to_string()
    });
    assert!(refusal.contains("after forking"), "{refusal}");
    guards.into_iter().for_each(|guard| guard.release_blocking().unwrap());
}

fn main() {
    let server = runtime().block_on(RedisServer::builder().local().start()).unwrap();
    children_do_not_share_a_lock(&server.url());
    println!("test children_do_not_share_a_lock ... ok");
    a_manager_in_use_refuses_and_its_locks_stay_with_the_parent(&server.url());
    println!("test a_manager_in_use_refuses_and_its_locks_stay_with_the_parent ... ok");
}
