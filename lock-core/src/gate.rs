//! Counts the work that shutdown waits for.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct Gate {
    inside: AtomicUsize,
    closed: AtomicBool,
    closing: Notify,
    leaving: Notify,
}

impl Gate {
    /// Counts one piece of work, closed or not. To refuse new work, check `is_closed` *after*
    /// this: then either the caller sees the closing, or shutdown sees the caller.
    pub(crate) fn enter(&self) {
        self.inside.fetch_add(1, SeqCst);
    }

    pub(crate) fn leave(&self) {
        self.inside.fetch_sub(1, SeqCst);
        if self.is_closed() {
            self.leaving.notify_waiters();
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.closing.notify_waiters();
    }

    pub(crate) async fn closed(&self) {
        let closing = self.closing.notified();
        if !self.is_closed() {
            closing.await;
        }
    }

    /// Waits, once closed, until only `remaining` pieces of work are inside.
    pub(crate) async fn drained_to(&self, remaining: usize) {
        loop {
            let leaving = self.leaving.notified();
            if self.inside.load(SeqCst) <= remaining {
                return;
            }
            leaving.await;
        }
    }
}
