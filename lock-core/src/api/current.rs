//! Which manager an annotated call uses: the scope's, the runtime's, or the process's.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::{Handle, Id};

use super::manager::LockManager;
use crate::error::LockError;
use parking_lot::Mutex;

tokio::task_local! {
    static SCOPED: LockManager;
}

static BY_RUNTIME: Mutex<Vec<(Id, LockManager)>> = Mutex::new(Vec::new());

/// Spares programs that never install for a runtime from taking the mutex on each call.
static BY_RUNTIME_USED: AtomicBool = AtomicBool::new(false);

static PROCESS: OnceLock<LockManager> = OnceLock::new();

/// Keeps a manager installed for one tokio runtime until dropped.
#[derive(Debug)]
#[must_use = "the manager is uninstalled when this is dropped; keep it with `let _installed = ...`"]
pub struct RuntimeInstall(Id);

impl LockManager {
    /// The manager that an annotated call would use here: the enclosing [`scope`](Self::scope)'s,
    /// else this runtime's, else the process's.
    ///
    /// # Errors
    /// [`LockError::NoManager`] if there is none.
    pub fn current() -> Result<Self, LockError> {
        let scoped = SCOPED.try_with(Self::clone).ok();
        scoped
            .or_else(of_this_runtime)
            .or_else(|| PROCESS.get().cloned())
            .ok_or(LockError::NoManager)
    }

    /// Makes this the manager for the whole process.
    ///
    /// # Errors
    /// [`LockError::Invalid`] if one is installed already: two would not exclude each other.
    pub fn install(&self) -> Result<(), LockError> {
        let taken = "this process has a manager installed already; tests use `install_for_runtime`";
        PROCESS.set(self.clone()).map_err(|_| LockError::invalid("", taken))
    }

    /// Makes this the manager for every task on the current tokio runtime. Each `#[tokio::test]`
    /// has its own runtime, so parallel tests never meet.
    ///
    /// # Errors
    /// [`LockError::Invalid`] outside a runtime, or if this runtime has a manager already.
    pub fn install_for_runtime(&self) -> Result<RuntimeInstall, LockError> {
        let outside = |_| {
            LockError::invalid("", "`install_for_runtime` must be called inside a tokio runtime")
        };
        let runtime = Handle::try_current().map_err(outside)?.id();
        let mut installed = BY_RUNTIME.lock();
        if installed.iter().any(|(id, _)| *id == runtime) {
            return Err(LockError::invalid("", "this runtime has a manager installed already"));
        }
        installed.push((runtime, self.clone()));
        BY_RUNTIME_USED.store(true, Ordering::Release);
        Ok(RuntimeInstall(runtime))
    }

    /// Makes this the manager for the annotated calls inside `future`, but not for tasks that it spawns.
    ///
    /// # Cancel safety
    /// The same as `future`'s.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPED.scope(self.clone(), future)
    }
}

fn of_this_runtime() -> Option<LockManager> {
    if !BY_RUNTIME_USED.load(Ordering::Acquire) {
        return None;
    }
    let runtime = Handle::try_current().ok()?.id();
    BY_RUNTIME.lock().iter().find(|(id, _)| *id == runtime).map(|(_, manager)| manager.clone())
}

impl Drop for RuntimeInstall {
    fn drop(&mut self) {
        // Collected, so that the backend's own `Drop` does not run under the mutex.
        let removed: Vec<_> = BY_RUNTIME.lock().extract_if(.., |(id, _)| *id == self.0).collect();
        drop(removed);
    }
}
