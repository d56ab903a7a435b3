//! A mutex without poisoning.

use std::sync::{self, MutexGuard, PoisonError};

/// No user code runs under these mutexes, and clean-up must go on during a panic, so poison
/// carries no information.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
