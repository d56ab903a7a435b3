//! What all the connections of one backend have in common.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::{Finding, Notices, Routine, uptime};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::driver::Driver;
use super::health::{Health, PROBE_EVERY, PROVISIONAL_LASTS};
use super::settings::Settings;

/// One address, and what is known of the server there.
pub struct Database<D> {
    /// How it is reached.
    pub driver: D,
    /// Where holders and waiters are told.
    pub notices: Notices,
    pub(super) settings: Settings,
    /// The server is known to have the table.
    pub(super) prepared: AtomicBool,
    pub(super) health: Mutex<Health>,
    pub(super) probes: Routine,
    /// The uptime at which the latest attempt to connect began, of those that have succeeded.
    pub(super) last_opened: watch::Sender<Duration>,
    /// The tags of sessions whose statements got no answer, and have yet to be ended.
    pub(super) overdue: Mutex<Vec<String>>,
    /// Held while overdue statements are ended. If the last request for that was served, it has
    /// the tags of those that may still be running.
    pub(super) ending: tokio::sync::Mutex<Option<Vec<String>>>,
}

impl<D: Driver> Database<D> {
    /// It does no I/O, and needs no runtime.
    ///
    /// # Errors
    /// A setting is out of range.
    pub fn new(driver: D, settings: Settings) -> Result<Self, BackendError> {
        settings.check()?;
        Ok(Self {
            driver,
            notices: Notices::new(),
            settings,
            prepared: AtomicBool::new(false),
            health: Mutex::new(Health::new(&settings)),
            probes: Routine::new(PROBE_EVERY),
            last_opened: watch::Sender::default(),
            overdue: Mutex::default(),
            ending: tokio::sync::Mutex::default(),
        })
    }

    /// Whether a hand-off is as good as a grant.
    pub fn trusts_handoffs(&self) -> bool {
        self.health.lock().trusts_handoffs(uptime())
    }

    /// Whether a connection that was `opened` at this [`uptime`] may lead to an earlier server.
    pub fn is_replaced_since(&self, opened: Duration) -> bool {
        opened < self.health.lock().monitor.connected_since()
    }

    /// The most standbys that the server has had lately.
    pub fn standbys(&self) -> usize {
        self.health.lock().monitor.replicas()
    }

    /// Whether its graces keep a second holder out.
    pub fn findings(&self) -> [Finding; 2] {
        self.health.lock().monitor.periods.findings(PROVISIONAL_LASTS)
    }
}

impl<D: Driver> fmt::Debug for Database<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").field("name", &self.driver.name()).finish_non_exhaustive()
    }
}
