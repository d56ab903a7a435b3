//! A session that has been taken from the pool.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use deadpool::managed::Object;
use tokio::sync::OwnedSemaphorePermit;

use super::driver::Driver;
use super::line::Line;
use super::session::{Opener, Session};

/// A connection that goes back to its pool when dropped, unless it has failed.
pub struct Pooled<D: Driver> {
    /// `None` only while it is dropped.
    session: Option<Object<Opener<D>>>,
    discarded: AtomicBool,
    line: Arc<Line>,
    pub(super) permit: Option<OwnedSemaphorePermit>,
}

impl<D: Driver> Pooled<D> {
    pub(super) fn new(session: Object<Opener<D>>, line: &Arc<Line>) -> Self {
        let line = Arc::clone(line);
        Self { session: Some(session), discarded: AtomicBool::new(false), line, permit: None }
    }

    pub(super) fn discard(&self) {
        self.discarded.store(true, Ordering::Relaxed);
    }

    pub(super) fn session(&self) -> &Session<D> {
        self.session.as_ref().expect("it is not being dropped")
    }
}

impl<D: Driver> Deref for Pooled<D> {
    type Target = D::Connection;

    fn deref(&self) -> &D::Connection {
        &self.session().connection
    }
}

impl<D: Driver> Drop for Pooled<D> {
    fn drop(&mut self) {
        match self.session.take() {
            Some(session) if *self.discarded.get_mut() => drop(Object::take(session)),
            session => drop(session),
        }
        self.line.wake();
    }
}

impl<D: Driver> fmt::Debug for Pooled<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pooled").finish_non_exhaustive()
    }
}
