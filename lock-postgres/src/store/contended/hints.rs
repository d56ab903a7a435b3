//! What a backend has lately seen of its keys. It saves round trips, and decides nothing.

use std::time::Duration;

use lock_sql::RecentKeys;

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
