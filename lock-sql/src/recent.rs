//! Keys that were lately seen in some state.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The fewest keys at which old ones are thrown away.
const SWEEP_FROM: usize = 1024;

/// A set of keys, each of which is forgotten after a while.
#[derive(Debug)]
pub struct RecentKeys {
    memory: Duration,
    /// Each key with its expiry, and the size at which the next sweep is due.
    keys: Mutex<(HashMap<Box<str>, Instant>, usize)>,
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
        let ((keys, sweep_at), now) = (&mut *self.keys.lock(), Instant::now());
        if !member {
            keys.remove(key);
            return;
        }
        if keys.len() >= *sweep_at {
            keys.retain(|_, until| now < *until);
            *sweep_at = (keys.len() * 2).max(SWEEP_FROM);
            keys.shrink_to(*sweep_at);
        }
        keys.insert(key.into(), now + self.memory);
    }
}
