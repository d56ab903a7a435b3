//! The locking layer and its options.

use std::fmt;
use std::time::Duration;

use lock_core::{LockManager, LockRequest, Mode, OnLost};
use tower_layer::Layer;

use crate::scope::ManagerLayer;
use crate::service::LockService;

/// Runs each request under the lock that a closure names, until its response body ends.
///
/// The request's extensions get the [`Lease`](lock_core::Lease). Annotated calls beneath the layer
/// use its manager, and re-enter its key. A lock failure becomes an HTTP or gRPC response, or
/// an error in the body if the headers have gone out.
#[derive(Clone)]
#[must_use]
pub struct LockLayer<F> {
    scope: ManagerLayer,
    key: F,
    options: Options,
}

/// `None` leaves the manager's default.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    name: Option<&'static str>,
    ttl: Option<Duration>,
    wait: Option<Duration>,
    mode: Option<Mode>,
    renew: Option<bool>,
    min_hold: Option<Duration>,
    max_hold: Option<Duration>,
    on_lost: Option<OnLost>,
    pub(crate) release_at_headers: bool,
}

impl<F> LockLayer<F> {
    /// `key` is a `Fn(&Request<B>) -> Option<impl Into<String>>`. With `None` the request passes
    /// through unlocked, and has no lease.
    pub fn new(manager: LockManager, key: F) -> Self {
        Self { scope: ManagerLayer::new(manager), key, options: Options::default() }
    }

    /// Stands for the key in spans, logs and metrics. `request` unless set.
    pub fn name(mut self, name: &'static str) -> Self {
        self.options.name = Some(name);
        self
    }

    /// See [`LockRequest::ttl`].
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// See [`LockRequest::wait`].
    pub fn wait(mut self, wait: Duration) -> Self {
        self.options.wait = Some(wait);
        self
    }

    /// See [`LockRequest::shared`].
    pub fn shared(mut self) -> Self {
        self.options.mode = Some(Mode::Shared);
        self
    }

    /// See [`LockRequest::permits`].
    pub fn permits(mut self, permits: u32) -> Self {
        self.options.mode = Some(Mode::Permits(permits));
        self
    }

    /// See [`LockRequest::renew`].
    pub fn renew(mut self, renew: bool) -> Self {
        self.options.renew = Some(renew);
        self
    }

    /// See [`LockRequest::min_hold`].
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.options.min_hold = Some(min_hold);
        self
    }

    /// See [`LockRequest::max_hold`]. It also bounds a client that is slow to send or to read.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.options.max_hold = Some(max_hold);
        self
    }

    /// See [`LockRequest::on_lost`].
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.options.on_lost = Some(on_lost);
        self
    }

    /// Releases the lock when the handler returns, so that the response body runs unlocked. Use
    /// it when the body only sends what the handler has already worked out.
    pub fn release_at_headers(mut self) -> Self {
        self.options.release_at_headers = true;
        self
    }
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

impl<S, F: Clone> Layer<S> for LockLayer<F> {
    type Service = LockService<S, F>;

    fn layer(&self, inner: S) -> Self::Service {
        LockService {
            scoped: self.scope.layer(inner),
            key: self.key.clone(),
            options: self.options,
        }
    }
}

impl<F> fmt::Debug for LockLayer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockLayer").field("options", &self.options).finish_non_exhaustive()
    }
}
