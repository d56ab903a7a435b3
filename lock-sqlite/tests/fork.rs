//! A child of `fork` may use a file only if its parent has used none.

#![allow(unsafe_code, reason = "fork has no safe form")]

use std::time::Duration;

use lock_core::{LockError, LockManager};
use lock_sqlite::SqliteBackendBuilder;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

fn holds_in_child(claim: impl FnOnce() -> bool) -> bool {
    // SAFETY: the other threads, if any, are asleep with nothing to do.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => std::process::exit(i32::from(!claim())),
        ForkResult::Parent { child } => {
            waitpid(child, None).unwrap() == WaitStatus::Exited(child, 0)
        }
    }
}

fn main() {
    let directory = tempfile::tempdir().unwrap();
    let file = SqliteBackendBuilder::from(directory.path().join("locks.db"));
    let backend = file.restart_grace(Duration::ZERO).connect_lazy().unwrap();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let list = || -> Result<_, LockError> {
        runtime().block_on(LockManager::new(backend.clone()).list(""))
    };
    assert!(holds_in_child(|| list().is_ok()));
    list().unwrap();
    assert!(holds_in_child(|| list().is_err_and(|error| error.to_string().contains("`fork`"))));
}
