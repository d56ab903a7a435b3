//! A session that has been taken from the pool.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use deadpool::managed::Object;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::session::{Opener, Session};

/// It goes back to the pool when dropped, unless it was discarded.
pub(crate) struct Pooled {
    /// `None` only while it is dropped.
    session: Option<Object<Opener>>,
    discarded: AtomicBool,
    returned: Arc<Notify>,
    pub(super) permit: Option<OwnedSemaphorePermit>,
}

impl Pooled {
    pub(super) fn new(session: Object<Opener>, returned: &Arc<Notify>) -> Self {
        let returned = Arc::clone(returned);
        Self { session: Some(session), discarded: AtomicBool::new(false), returned, permit: None }
    }

    pub(super) fn discard(&self) {
        self.discarded.store(true, Ordering::Relaxed);
    }
}

impl Deref for Pooled {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session.as_ref().expect("it is not being dropped")
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        match self.session.take() {
            Some(session) if *self.discarded.get_mut() => drop(Object::take(session)),
            session => drop(session),
        }
        self.returned.notify_waiters();
    }
}
