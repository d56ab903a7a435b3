//! Which manager an annotated call uses: the scope's, the runtime's, or the process's.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use std::thread::{self, ThreadId};

use tokio::runtime::{Handle, Id};

use super::manager::LockManager;
use super::scoped::{SCOPED, scoped};
use crate::error::LockError;
use parking_lot::Mutex;

/// Where a manager is installed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Runtime(Id),
    Thread(ThreadId),
}

static BY_RUNTIME: Mutex<Vec<(Place, LockManager)>> = Mutex::new(Vec::new());

/// Spares programs that never install for a runtime from taking the mutex on each call.
static BY_RUNTIME_USED: AtomicBool = AtomicBool::new(false);

static PROCESS: OnceLock<LockManager> = OnceLock::new();

/// Keeps a manager installed for one tokio runtime, or one thread, until dropped.
#[derive(Debug)]
#[must_use = "the manager is uninstalled when this is dropped; keep it with `let _installed = ...`"]
pub struct RuntimeInstall(Place);

impl LockManager {
    /// The manager that an annotated call would use here: the enclosing [`scope`](Self::scope)'s,
    /// else this runtime's or thread's, else the process's.
    ///
    /// # Errors
    /// [`LockError::NoManager`] if there is none.
    pub fn current() -> Result<Self, LockError> {
        scoped()
            .map(|state| Self { state })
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
        self.install_at(Place::Runtime(Handle::try_current().map_err(outside)?.id()), "runtime")
    }

    /// Makes this the manager for the current thread, as in a `#[test]` of synchronous code.
    ///
    /// # Errors
    /// [`LockError::Invalid`] if this thread has a manager already.
    pub fn install_for_thread(&self) -> Result<RuntimeInstall, LockError> {
        self.install_at(Place::Thread(thread::current().id()), "thread")
    }

    fn install_at(&self, place: Place, name: &str) -> Result<RuntimeInstall, LockError> {
        let mut installed = BY_RUNTIME.lock();
        if installed.iter().any(|(taken, _)| *taken == place) {
            return Err(LockError::invalid(
                "",
                format!("this {name} has a manager installed already"),
            ));
        }
        installed.push((place, self.clone()));
        BY_RUNTIME_USED.store(true, Ordering::Release);
        Ok(RuntimeInstall(place))
    }

    /// Makes this the manager for the annotated calls inside `closure`, on this thread.
    pub fn scope_blocking<T>(&self, closure: impl FnOnce() -> T) -> T {
        SCOPED.sync_scope(Arc::clone(&self.state), closure)
    }

    /// Makes this the manager for the annotated calls inside `future`, but not for tasks that it spawns.
    ///
    /// # Cancel safety
    /// The same as `future`'s.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPED.scope(Arc::clone(&self.state), future)
    }
}

fn of_this_runtime() -> Option<LockManager> {
    if !BY_RUNTIME_USED.load(Ordering::Acquire) {
        return None;
    }
    let installed = BY_RUNTIME.lock();
    let at =
        |place| installed.iter().find(|(it, _)| *it == place).map(|(_, manager)| manager.clone());
    let of_runtime =
        Handle::try_current().ok().and_then(|runtime| at(Place::Runtime(runtime.id())));
    of_runtime.or_else(|| at(Place::Thread(thread::current().id())))
}

impl Drop for RuntimeInstall {
    fn drop(&mut self) {
        // Collected, so that the backend's own `Drop` does not run under the mutex.
        let removed: Vec<_> = BY_RUNTIME.lock().extract_if(.., |(id, _)| *id == self.0).collect();
        drop(removed);
    }
}
