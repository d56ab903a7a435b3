//! The options that a layer gives each request's lock.

use std::time::Duration;

use lock_core::{LockRequest, Mode, OnLost};

/// `None` leaves the manager's default.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<&'static str>,
    pub(crate) ttl: Option<Duration>,
    pub(crate) wait: Option<Duration>,
    pub(crate) mode: Option<Mode>,
    pub(crate) renew: Option<bool>,
    pub(crate) min_hold: Option<Duration>,
    pub(crate) max_hold: Option<Duration>,
    pub(crate) on_lost: Option<OnLost>,
    pub(crate) release_at_headers: bool,
}

impl Options {
    pub(crate) fn apply(&self, lock: LockRequest) -> LockRequest {
        fn set<T>(
            lock: LockRequest,
            value: Option<T>,
            setter: impl FnOnce(LockRequest, T) -> LockRequest,
        ) -> LockRequest {
            match value {
                Some(value) => setter(lock, value),
                None => lock,
            }
        }

        let lock = lock.name(self.name.unwrap_or("request"));
        let lock = set(lock, self.ttl, LockRequest::ttl);
        let lock = set(lock, self.wait, LockRequest::wait);
        let lock = set(lock, self.renew, LockRequest::renew);
        let lock = set(lock, self.min_hold, LockRequest::min_hold);
        let lock = set(lock, self.max_hold, LockRequest::max_hold);
        let lock = set(lock, self.on_lost, LockRequest::on_lost);
        match self.mode {
            Some(Mode::Shared) => lock.shared(),
            Some(Mode::Permits(permits)) => lock.permits(permits),
            _ => lock,
        }
    }
}
