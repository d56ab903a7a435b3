//! A task that whoever would wake it may run instead.
//!
//! A task that is woken goes behind all those that are ready, while the store stands idle. And a
//! lone call passes through four tasks in each round trip: its own, the connection's, and the
//! batcher's there and back. After three, tokio brings in another thread, which costs more than
//! all the rest.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Id};

pub(super) struct SharedTask {
    future: Arc<Mutex<Option<BoxFuture<'static, ()>>>>,
    runtime: Id,
}

/// Drops the future with its runtime.
struct Owner(Arc<Mutex<Option<BoxFuture<'static, ()>>>>);

impl SharedTask {
    pub(super) fn spawn(future: BoxFuture<'static, ()>) -> Self {
        let future = Arc::new(Mutex::new(Some(future)));
        let owner = Owner(Arc::clone(&future));
        tokio::spawn(poll_fn(move |context| owner.poll(context)));
        Self { future, runtime: Handle::current().id() }
    }

    /// Has the same effect as waking the task through its `waker`, but sooner if it can.
    pub(super) fn run_or_wake(&self, waker: Waker) {
        // Its timers and sockets must belong to its own runtime.
        let at_home = Handle::try_current().is_ok_and(|here| here.id() == self.runtime);
        let future = self.future.try_lock().filter(|_| at_home);
        if future.is_none_or(|mut it| poll(&mut it, &mut Context::from_waker(&waker)).is_ready()) {
            waker.wake();
        }
    }
}

/// A future that ends or panics is dropped.
fn poll(place: &mut Option<BoxFuture<'static, ()>>, context: &mut Context<'_>) -> Poll<()> {
    *place = place.take().and_then(|mut it| it.poll_unpin(context).is_pending().then_some(it));
    if place.is_some() { Poll::Pending } else { Poll::Ready(()) }
}

impl Owner {
    fn poll(&self, context: &mut Context<'_>) -> Poll<()> {
        poll(&mut self.0.lock(), context)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let future = self.0.lock().take();
        drop(future);
    }
}
