//! The locking layer.

use std::fmt;
use std::time::Duration;

use lock_core::{LockManager, Mode, OnLost};
use tower_layer::Layer;

use crate::options::Options;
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

    /// See [`LockRequest::ttl`](lock_core::LockRequest::ttl).
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// See [`LockRequest::wait`](lock_core::LockRequest::wait).
    pub fn wait(mut self, wait: Duration) -> Self {
        self.options.wait = Some(wait);
        self
    }

    /// See [`LockRequest::shared`](lock_core::LockRequest::shared).
    pub fn shared(mut self) -> Self {
        self.options.mode = Some(Mode::Shared);
        self
    }

    /// See [`LockRequest::permits`](lock_core::LockRequest::permits).
    pub fn permits(mut self, permits: u32) -> Self {
        self.options.mode = Some(Mode::Permits(permits));
        self
    }

    /// See [`LockRequest::renew`](lock_core::LockRequest::renew).
    pub fn renew(mut self, renew: bool) -> Self {
        self.options.renew = Some(renew);
        self
    }

    /// See [`LockRequest::min_hold`](lock_core::LockRequest::min_hold).
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.options.min_hold = Some(min_hold);
        self
    }

    /// See [`LockRequest::max_hold`](lock_core::LockRequest::max_hold). It also bounds a client that is slow to send or to read.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.options.max_hold = Some(max_hold);
        self
    }

    /// See [`LockRequest::on_lost`](lock_core::LockRequest::on_lost).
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
