//! Counts the work that a shutdown waits for.

use std::any::Any;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

/// Clones share one count.
#[derive(Clone, Debug, Default)]
pub(crate) struct InFlight(Arc<Count>);

#[derive(Debug, Default)]
struct Count {
    inside: AtomicUsize,
    closed: AtomicBool,
    closing: Notify,
    leaving: Notify,
    /// Whose work it counts. Work can find that from here, and so need not keep it too.
    owner: Option<Weak<dyn Any + Send + Sync>>,
}

/// One piece of work, which counts until this is dropped.
#[must_use]
pub(crate) struct Entered(InFlight);

impl Entered {
    pub(crate) fn count(&self) -> InFlight {
        self.0.clone()
    }

    pub(crate) fn owner<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.0.owner.as_ref()?.upgrade()?.downcast().ok()
    }
}

impl InFlight {
    pub(crate) fn of(owner: Weak<dyn Any + Send + Sync>) -> Self {
        Self(Arc::new(Count { owner: Some(owner), ..Count::default() }))
    }

    /// Counts one piece of work, closed or not. To refuse new work, check `is_closed` *after*
    /// this: then either the caller sees the closing, or shutdown sees the caller.
    pub(crate) fn enter(&self) -> Entered {
        self.0.inside.fetch_add(1, SeqCst);
        Entered(self.clone())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.closed.load(SeqCst)
    }

    pub(crate) fn close(&self) {
        self.0.closed.store(true, SeqCst);
        self.0.closing.notify_waiters();
    }

    pub(crate) async fn closed(&self) {
        let closing = self.0.closing.notified();
        if !self.is_closed() {
            closing.await;
        }
    }

    /// Waits, once closed, until only `remaining` pieces of work are inside.
    pub(crate) async fn drained_to(&self, remaining: usize) {
        loop {
            let leaving = self.0.leaving.notified();
            if self.0.inside.load(SeqCst) <= remaining {
                return;
            }
            leaving.await;
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let Self(in_flight) = self;
        in_flight.0.inside.fetch_sub(1, SeqCst);
        if in_flight.is_closed() {
            in_flight.0.leaving.notify_waiters();
        }
    }
}
