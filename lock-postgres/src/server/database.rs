//! What all the connections of one backend have in common.

use std::sync::atomic::AtomicBool;

use lock_core::backend::{Handoff, Notices, Routine, uptime};
use parking_lot::Mutex;

use super::health::{Health, PROBE_EVERY};
use crate::connection::connector::Connector;
use crate::connection::graces::Graces;
use crate::table::LeaseTable;

pub(crate) struct Database {
    pub(crate) connector: Connector,
    pub(crate) table: LeaseTable,
    pub(crate) create_table: bool,
    pub(crate) pool_size: usize,
    /// The server is known to have the table.
    pub(crate) prepared: AtomicBool,
    pub(crate) notices: Notices,
    pub(crate) health: Mutex<Health>,
    pub(crate) probes: Routine,
    /// The tags of sessions whose statements got no answer, and have yet to be ended.
    pub(crate) overdue: Mutex<Vec<String>>,
    /// Held while overdue statements are ended. Says whether the last request for that was served.
    pub(crate) ending: tokio::sync::Mutex<bool>,
}

impl Database {
    pub(crate) fn new(
        connector: Connector,
        table: LeaseTable,
        create_table: bool,
        pool_size: usize,
        graces: Graces,
    ) -> Self {
        Self {
            connector,
            table,
            create_table,
            pool_size,
            prepared: AtomicBool::new(false),
            notices: Notices::new(),
            health: Mutex::new(Health::new(graces)),
            probes: Routine::new(PROBE_EVERY),
            overdue: Mutex::default(),
            ending: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn trusts_handoffs(&self) -> bool {
        self.health.lock().trusts_handoffs(uptime())
    }

    /// Lets a waiter start, or makes it ask if the server may not grant now.
    pub(crate) fn hand_off(&self, handoff: Handoff, in_full: bool) {
        match self.trusts_handoffs() {
            true if in_full => self.notices.hand_off_in_full(handoff),
            true => self.notices.hand_off(handoff),
            false => self.notices.nudge(handoff.owner),
        }
    }

    /// How messages name the server.
    pub(crate) fn name(&self) -> String {
        format!("PostgreSQL at {}", self.connector.servers())
    }
}
