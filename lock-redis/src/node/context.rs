//! What all of one backend's connections share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};

use lock_core::backend::{Doubt, Notices, uptime};
use parking_lot::Mutex;

use super::health::Health;
use super::membership::Slots;
use crate::format::layout::Layout;
use crate::safety::Safety;

pub(crate) struct Context {
    pub(crate) layout: Layout,
    pub(crate) safety: Safety,
    pub(crate) notices: Notices,
    /// Set for good once a server is known to keep its keys in slots.
    pub(crate) sharded: AtomicBool,
    pub(super) warned_of_pubsub: Once,
    /// The servers that have provisional leases, even those that are no longer the primary.
    provisional: Mutex<Vec<Arc<Mutex<Health>>>>,
}

impl Context {
    pub(crate) fn new(layout: Layout, safety: Safety) -> Self {
        Self {
            layout,
            safety,
            notices: Notices::new(),
            sharded: AtomicBool::new(false),
            warned_of_pubsub: Once::new(),
            provisional: Mutex::default(),
        }
    }

    /// Tells the holders of one server's keys, which are all keys if its slots are not known.
    pub(super) fn tell_holders(&self, doubt: Doubt, slots: Option<Slots>) {
        let layout = self.layout.clone();
        let is_there =
            move |key: &str| slots.as_ref().is_none_or(|slots| slots.contains(layout.slot(key)));
        self.notices.doubt(doubt, is_there);
    }

    pub(super) fn note_provisional(&self, health: &Arc<Mutex<Health>>) {
        let mut servers = self.provisional.lock();
        if !servers.iter().any(|known| Arc::ptr_eq(known, health)) {
            servers.push(Arc::clone(health));
        }
    }

    /// Cuts short the provisional leases of each server that its arbiter has stopped naming.
    pub(crate) fn lapse_provisional(&self) {
        let mut lapsed = Vec::new();
        self.provisional.lock().retain(|health| {
            let mut health = health.lock();
            lapsed.extend(health.backing.lapse(uptime()).map(|doubt| (doubt, health.slots())));
            health.backing.is_provisional()
        });
        lapsed.into_iter().for_each(|(doubt, slots)| self.tell_holders(doubt, slots));
    }
}
