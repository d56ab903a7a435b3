//! The layer that gives handlers their manager.

use std::pin::Pin;
use std::task::{Context, Poll};

use http::Response;
use http_body::{Body, Frame, SizeHint};
use lock_core::LockManager;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

/// Makes a manager the one that annotated calls use, in the handlers beneath this layer and in
/// their response bodies. Like [`LockManager::scope`], it does not reach tasks that they spawn.
#[derive(Clone, Debug)]
pub struct ManagerLayer {
    manager: LockManager,
}

impl ManagerLayer {
    /// A layer that provides `manager`.
    pub fn new(manager: LockManager) -> Self {
        Self { manager }
    }
}

impl<S> Layer<S> for ManagerLayer {
    type Service = ManagerService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ManagerService { manager: self.manager.clone(), inner }
    }
}

/// The service that [`ManagerLayer`] makes.
#[derive(Clone, Debug)]
pub struct ManagerService<S> {
    pub(crate) manager: LockManager,
    pub(crate) inner: S,
}

impl<S: Service<R, Response = Response<B>>, R, B> Service<R> for ManagerService<S> {
    type Response = Response<Scoped<B>>;
    type Error = S::Error;
    type Future = Scoped<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: R) -> Self::Future {
        let inner = self.manager.scope_blocking(|| self.inner.call(request));
        Scoped { manager: self.manager.clone(), inner }
    }
}

pin_project! {
    /// A response future or a response body that is polled with a manager in scope.
    #[derive(Debug)]
    pub struct Scoped<T> {
        manager: LockManager,
        #[pin]
        inner: T,
    }
}

impl<T> Scoped<T> {
    pub(crate) fn new(manager: LockManager, inner: T) -> Self {
        Self { manager, inner }
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for Scoped<F> {
    type Output = Result<Response<Scoped<B>>, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.manager.scope_blocking(|| this.inner.poll(context)).map_ok(|response| {
            response.map(|inner| Scoped { manager: this.manager.clone(), inner })
        })
    }
}

impl<B: Body> Body for Scoped<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        this.manager.scope_blocking(|| this.inner.poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
