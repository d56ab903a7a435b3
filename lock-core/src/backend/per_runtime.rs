//! One value for each tokio runtime.

use std::fmt;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use tokio::runtime::{Handle, Id};
use tokio::sync::oneshot;

use crate::sync::Mutex;

type Values<T> = Mutex<FxHashMap<Id, (Arc<T>, oneshot::Sender<()>)>>;

/// Keeps a value, such as a connection, for each runtime that asks, until that runtime ends.
///
/// A connection is driven by the runtime that opened it. With one each, a blocked or finished
/// runtime never stalls another, and in particular never the watchdog's.
pub struct PerRuntime<T>(Arc<Values<T>>);

impl<T: Send + Sync + 'static> PerRuntime<T> {
    /// The current runtime's value, made by `make` on first use.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn get(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let runtime = Handle::current();
        if let Some((value, _)) = self.0.lock().get(&runtime.id()) {
            return Arc::clone(value);
        }
        let (alive, dropped) = oneshot::channel();
        let made = Arc::new(make());
        let value =
            Arc::clone(&self.0.lock().entry(runtime.id()).or_insert((Arc::clone(&made), alive)).0);
        if Arc::ptr_eq(&made, &value) {
            let tenant = Tenant { values: Arc::downgrade(&self.0), runtime: runtime.id() };
            runtime.spawn(async move {
                let _ = dropped.await;
                drop(tenant);
            });
        }
        value
    }
}

/// Lives in a task, so that it is dropped when the runtime shuts down.
struct Tenant<T> {
    values: Weak<Values<T>>,
    runtime: Id,
}

impl<T> Drop for Tenant<T> {
    fn drop(&mut self) {
        if let Some(values) = self.values.upgrade() {
            let removed = values.lock().remove(&self.runtime);
            drop(removed);
        }
    }
}

impl<T> Default for PerRuntime<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> fmt::Debug for PerRuntime<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerRuntime").field("runtimes", &self.0.lock().len()).finish()
    }
}
