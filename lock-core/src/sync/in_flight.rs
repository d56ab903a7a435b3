//! Counts the work that a shutdown waits for.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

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
}

/// One piece of work, which counts until this is dropped.
#[must_use]
pub(crate) struct Entered(InFlight);

impl InFlight {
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
