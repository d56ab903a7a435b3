//! Which process this is. A child of `fork` has its parent's memory, and none of its threads.

use std::cell::RefCell;
use std::sync::LazyLock;

#[cfg(not(unix))]
use hostname::get as gethostname;
#[cfg(unix)]
use nix::unistd::gethostname;

/// The process in which a value was made.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin(forkguard::Guard);

impl Origin {
    /// Whether this is a copy, in a child of that process.
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.clone().detected_fork()
    }
}

pub(crate) fn host() -> &'static str {
    static HOST: LazyLock<String> =
        LazyLock::new(|| gethostname().unwrap_or_default().to_string_lossy().into_owned());
    &HOST
}

/// Kept, because every call stores it and asking costs a system call.
pub(crate) fn id() -> u32 {
    thread_local! {
        static ID: RefCell<(forkguard::Guard, u32)> =
            RefCell::new((forkguard::new(), std::process::id()));
    }
    ID.with_borrow_mut(|(forks, id)| {
        if forks.detected_fork() {
            *id = std::process::id();
        }
        *id
    })
}
