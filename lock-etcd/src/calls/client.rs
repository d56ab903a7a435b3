//! What a call works with: one backend's state, and one runtime's way to the cluster.

use std::sync::Arc;

use lock_core::BackendError;
use lock_core::backend::Notices;

use crate::cluster::session::Session;
use crate::cluster::settings::Settings;
use crate::format::layout::Layout;
use crate::store::claims::Claims;
use crate::store::exchange::Exchange;
use crate::store::leases::Leases;
use crate::store::marker::Marker;
use crate::store::terms::Lives;
use crate::store::watches::Watches;

/// Few others write to a claim's entry, so a call that takes this many steps has met a fault.
pub(super) const MOST_STEPS: usize = 16;

/// What the runtimes of one backend share.
#[derive(Clone)]
pub(crate) struct Common {
    pub(crate) settings: Arc<Settings>,
    pub(crate) layout: Layout,
    pub(crate) notices: Notices,
    pub(crate) marker: Arc<Marker>,
    pub(crate) claims: Arc<Claims>,
    pub(crate) lives: Arc<Lives>,
}

pub(crate) struct Client {
    pub(crate) common: Common,
    pub(crate) session: Arc<Session>,
    pub(crate) exchange: Arc<Exchange>,
    pub(super) leases: Arc<Leases>,
    pub(super) watches: Watches,
}

impl Client {
    pub(crate) fn new(common: &Common) -> Self {
        let Common { settings, notices, marker, claims, lives, .. } = common.clone();
        let session = Arc::new(Session::new(settings));
        let leases = Arc::new(Leases::new(lives, Arc::clone(&session)));
        let exchange = Arc::new(Exchange::new(Arc::clone(&session), marker, Arc::clone(&leases)));
        Self {
            common: common.clone(),
            leases,
            watches: Watches::new(Arc::clone(&session), Arc::clone(&exchange), claims, notices),
            session,
            exchange,
        }
    }
}

pub(super) fn unsettled() -> BackendError {
    BackendError::new("a lock's entry in etcd kept changing")
}
