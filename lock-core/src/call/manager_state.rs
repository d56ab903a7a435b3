//! What a manager's clones, calls and guards share.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::backend::LockBackend;
use crate::backend::timed::TimedBackend;
use crate::sync::InFlight;
use crate::watchdog::Watchdog;

/// Aligned, so that its reference count, which every call changes, has a cache line to itself.
#[repr(align(128))]
pub(crate) struct ManagerState {
    pub(crate) backend: Arc<TimedBackend>,
    /// The calls, guards and first release attempts that a shutdown waits for.
    pub(crate) calls: InFlight,
    pub(crate) watchdog: Watchdog,
    pub(crate) settings: Settings,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) ttl: Duration,
    pub(crate) wait: Duration,
    pub(crate) max_hold: Duration,
    pub(crate) store_timeout: Duration,
    pub(crate) trace_keys: bool,
    pub(crate) long_hold: Duration,
}

impl ManagerState {
    pub(crate) fn new(backend: Box<dyn LockBackend>, settings: Settings) -> Arc<Self> {
        let backend = Arc::new(TimedBackend::new(backend, settings.store_timeout));
        Arc::new_cyclic(|own: &Weak<Self>| {
            let calls = InFlight::of(own.clone());
            let watchdog = Watchdog::new(Arc::clone(&backend), calls.clone(), settings.long_hold);
            Self { backend, calls, watchdog, settings }
        })
    }
}
