//! What a backend has lately seen of its keys. It saves round trips, and decides nothing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The fewest keys at which old ones are thrown away.
const SWEEP_FROM: usize = 1024;

/// A set of keys, each of which is forgotten after a while.
pub(super) struct RecentKeys {
    memory: Duration,
    /// Each key with its expiry, and the size at which the next sweep is due.
    keys: Mutex<(HashMap<Box<str>, Instant>, usize)>,
}

impl RecentKeys {
    fn new(memory: Duration) -> Self {
        Self { memory, keys: Mutex::default() }
    }

    pub(super) fn contains(&self, key: &str) -> bool {
        self.keys.lock().0.get(key).is_some_and(|&until| Instant::now() < until)
    }

    pub(super) fn set(&self, key: &str, member: bool) {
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

pub(crate) struct Hints {
    /// The fast path would only say no to these.
    pub(super) contended: RecentKeys,
    /// Someone's transaction has the rows of these, so no statement should wait for them.
    pub(super) blocked: RecentKeys,
}

impl Default for Hints {
    fn default() -> Self {
        Self {
            contended: RecentKeys::new(Duration::from_secs(30)),
            blocked: RecentKeys::new(Duration::from_secs(5)),
        }
    }
}
