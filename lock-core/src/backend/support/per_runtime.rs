//! One value for each tokio runtime.

use std::fmt;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use rustc_hash::FxHashMap;
use tokio::runtime::{Handle, Id};
use tokio::sync::oneshot;

/// Each sender, by being dropped, ends the task that watches its runtime.
type Values<T> = ArcSwap<FxHashMap<Id, (Arc<T>, Arc<oneshot::Sender<()>>)>>;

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
        self.with(make, Arc::clone)
    }

    /// Like [`get`](Self::get), but lends the value, so that threads share no reference count.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn with<R>(&self, make: impl FnOnce() -> T, borrow: impl FnOnce(&Arc<T>) -> R) -> R {
        let runtime = Handle::current().id();
        if let Some((value, _)) = self.0.load().get(&runtime) {
            return borrow(value);
        }
        let (alive, dropped) = oneshot::channel();
        let made = (Arc::new(make()), Arc::new(alive));
        let before = self.0.rcu(|values| {
            let mut values = FxHashMap::clone(values);
            values.entry(runtime).or_insert_with(|| made.clone());
            values
        });
        if let Some((another_threads, _)) = before.get(&runtime) {
            return borrow(another_threads);
        }
        let registration = Registration { values: Arc::downgrade(&self.0), runtime };
        tokio::spawn(async move {
            let _ = dropped.await;
            drop(registration);
        });
        borrow(&made.0)
    }
}

/// Lives in a task, so that it is dropped when the runtime shuts down.
struct Registration<T> {
    values: Weak<Values<T>>,
    runtime: Id,
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        let Some(values) = self.values.upgrade() else { return };
        values.rcu(|values| {
            let mut values = FxHashMap::clone(values);
            values.remove(&self.runtime);
            values
        });
    }
}

impl<T> Default for PerRuntime<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> fmt::Debug for PerRuntime<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerRuntime").field("runtimes", &self.0.load().len()).finish()
    }
}
