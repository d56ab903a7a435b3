//! How long a thread has waited for a core, as the kernel counts it.

use std::path::{Path, PathBuf};
use std::time::Duration;

/// Follows one thread. Where the kernel does not say, it never waits, so nothing is excused.
pub(crate) struct RunQueue {
    counts: PathBuf,
    total: Duration,
}

impl RunQueue {
    /// `task` is the thread's directory under `/proc`.
    pub(crate) fn of(task: impl AsRef<Path>) -> Self {
        let mut queue = Self { counts: task.as_ref().join("schedstat"), total: Duration::ZERO };
        queue.waited();
        queue
    }

    /// This process's thread of that name, once there is one.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let is_named = |task: &PathBuf| {
            std::fs::read_to_string(task.join("comm")).is_ok_and(|comm| comm.trim_end() == name)
        };
        let tasks = std::fs::read_dir("/proc/self/task").ok()?;
        tasks.flatten().map(|task| task.path()).find(is_named).map(Self::of)
    }

    /// The waits that have ended since the last call.
    pub(crate) fn waited(&mut self) -> Duration {
        let text = std::fs::read_to_string(&self.counts).unwrap_or_default();
        let nanos = text.split(' ').nth(1).and_then(|field| field.parse().ok());
        let total = nanos.map_or(self.total, Duration::from_nanos);
        total.saturating_sub(std::mem::replace(&mut self.total, total))
    }
}
