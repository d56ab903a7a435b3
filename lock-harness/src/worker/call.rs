//! One call for a lock, and its options.

use std::time::Duration;

use lock_core::LockRequest;

use super::context::Context;
use crate::history::{BodyId, Mode, Terms};

#[derive(Clone)]
pub(super) struct Call {
    pub(super) keys: Vec<String>,
    pub(super) mode: Mode,
    pub(super) terms: Terms,
    pub(super) wait: Duration,
    pub(super) hold: Duration,
    pub(super) within: Option<BodyId>,
    pub(super) leads: bool,
    /// A record with a label is stored in another form than one without.
    pub(super) labelled: bool,
}

impl Call {
    pub(super) fn exclusive(key: String, ttl: Duration) -> Self {
        Self {
            keys: vec![key],
            mode: Mode::Exclusive,
            terms: Terms::renewed(ttl),
            wait: Duration::ZERO,
            hold: Duration::ZERO,
            within: None,
            leads: false,
            labelled: true,
        }
    }

    pub(super) fn configure<K>(
        &self,
        context: &Context,
        request: LockRequest<K>,
    ) -> LockRequest<K> {
        let Terms { ttl, renew, min_hold, max_hold, .. } = self.terms;
        let renew = renew && !context.orders.skip_renewals;
        let mut request = request.ttl(ttl).wait(self.wait).renew(renew);
        if let Some(min_hold) = min_hold {
            request = request.min_hold(min_hold);
        }
        if let Some(max_hold) = max_hold {
            request = request.max_hold(max_hold);
        }
        if self.labelled {
            request = request.label(context.orders.worker.label());
        }
        match self.mode {
            Mode::Exclusive => request,
            Mode::Shared => request.shared(),
            Mode::Permits(permits) => request.permits(permits),
        }
    }
}
