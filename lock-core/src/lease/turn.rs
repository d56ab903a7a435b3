//! A nested call's right to run under a key that an enclosing call holds.

use std::sync::Arc;

use super::turnstile::{Pass, Turnstile};
use crate::backend::Mode;

pub(crate) struct Turn {
    pub(crate) key: String,
    mode: Mode,
    turnstile: Arc<Turnstile>,
    /// Where the calls that are nested directly in this one take turns.
    below: Arc<Turnstile>,
    /// The enclosing call's own turn. A nested future that outlives that call keeps it.
    above: Option<Arc<Turn>>,
    passes: Vec<Pass>,
}

impl Turn {
    /// For a call nested directly in the one that took the key, whose `turnstile` this is.
    pub(crate) fn at(turnstile: Arc<Turnstile>, key: &str, mode: Mode) -> Self {
        Self {
            key: key.to_owned(),
            mode,
            turnstile,
            below: Arc::default(),
            above: None,
            passes: Vec::new(),
        }
    }

    /// For a call nested in one that has itself re-entered.
    pub(crate) fn under(above: &Arc<Self>, mode: Mode) -> Self {
        Self {
            above: Some(Arc::clone(above)),
            ..Self::at(Arc::clone(&above.below), &above.key, mode)
        }
    }

    /// Waits until the calls that run beside this one allow it.
    pub(crate) async fn take(&mut self) {
        let shared = self.mode == Mode::Shared;
        self.passes.push(self.turnstile.enter(shared).await);
        // A writer inside a reader must also see off the readers beside that one.
        let mut above = self.above.as_deref().filter(|_| !shared);
        while let Some(reader) = above.filter(|turn| turn.mode == Mode::Shared) {
            self.passes.push(reader.turnstile.upgrade().await);
            above = reader.above.as_deref();
        }
    }
}
