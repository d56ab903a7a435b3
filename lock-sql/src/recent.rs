//! Keys that were lately seen in some state.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use lock_core::backend::Sweeper;
use parking_lot::Mutex;

/// A set of keys, each of which is forgotten after a while.
#[derive(Debug)]
pub struct RecentKeys {
    memory: Duration,
    /// Each key with its expiry.
    keys: Mutex<(HashMap<Box<str>, Instant>, Sweeper)>,
}

impl RecentKeys {
    /// An empty set that keeps each key for `memory`.
    pub fn new(memory: Duration) -> Self {
        Self { memory, keys: Mutex::default() }
    }

    /// Whether `key` was put in lately.
    pub fn contains(&self, key: &str) -> bool {
        self.keys.lock().0.get(key).is_some_and(|&until| Instant::now() < until)
    }

    /// Puts `key` in afresh, or takes it out.
    pub fn set(&self, key: &str, member: bool) {
        let ((keys, sweeper), now) = (&mut *self.keys.lock(), Instant::now());
        if !member {
            keys.remove(key);
            return;
        }
        sweeper.sweep(keys, |&until| now < until);
        keys.insert(key.into(), now + self.memory);
    }
}
