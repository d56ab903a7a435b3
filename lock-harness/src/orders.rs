//! What the harness tells a worker process.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::history::Worker;

/// The environment variable that makes this program a worker. It holds the [`Orders`].
pub(crate) const ORDERS: &str = "LOCK_HARNESS_WORKER";

#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) worker: Worker,
    pub(crate) seats: u64,
    pub(crate) seed: u64,
    pub(crate) url: String,
    pub(crate) journal: PathBuf,
    pub(crate) fenced_store: PathBuf,
    pub(crate) round_trip: Duration,
    pub(crate) pause: Duration,
    pub(crate) burst: usize,
    pub(crate) finish_on_lost: bool,
    pub(crate) skip_renewals: bool,
}
