//! What all of one backend's connections share.

use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use lock_core::backend::Notices;

use crate::layout::Layout;

/// The safety settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Safety {
    pub(crate) restart_grace: Duration,
    pub(crate) min_replicas: Option<usize>,
    pub(crate) allow_eviction: bool,
}

impl Default for Safety {
    fn default() -> Self {
        Self { restart_grace: Duration::from_secs(2), min_replicas: None, allow_eviction: false }
    }
}

pub(crate) struct Context {
    pub(crate) layout: Layout,
    pub(crate) safety: Safety,
    pub(crate) notices: Notices,
    /// Set for good once a server is known to keep its keys in slots.
    pub(crate) sharded: AtomicBool,
    pub(crate) warned_of_info: Once,
    pub(crate) warned_of_pubsub: Once,
}

impl Context {
    pub(crate) fn new(layout: Layout, safety: Safety) -> Self {
        Self {
            layout,
            safety,
            notices: Notices::new(),
            sharded: AtomicBool::new(false),
            warned_of_info: Once::new(),
            warned_of_pubsub: Once::new(),
        }
    }
}
