//! How long a server grants nothing after it may have lost locks.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Graces {
    pub(crate) restart: Duration,
    pub(crate) failover: Option<Duration>,
}

impl Default for Graces {
    fn default() -> Self {
        Self { restart: Duration::from_secs(2), failover: None }
    }
}
