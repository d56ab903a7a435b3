//! The service that decides whether a request is locked.

use std::fmt;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use crate::body::LockBody;
use crate::exchange::respond;
use crate::future::LockFuture;
use crate::options::Options;
use crate::outbox::{BoxError, Outbox};
use crate::scope::ManagerService;

/// The service that [`LockLayer`](crate::LockLayer) makes.
///
/// It is ready when the inner service is, and a request keeps that readiness while it waits.
#[derive(Clone)]
pub struct LockService<S, F> {
    pub(crate) scoped: ManagerService<S>,
    pub(crate) key: F,
    pub(crate) options: Options,
}

impl<S, F, Key, In, Out> Service<Request<In>> for LockService<S, F>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    F: Fn(&Request<In>) -> Option<Key>,
    Key: Into<String>,
    In: Send + 'static,
    Out: Body<Data = Bytes> + Send + 'static,
    Out::Error: Into<BoxError>,
{
    type Response = Response<LockBody<Out>>;
    type Error = S::Error;
    type Future = LockFuture<S::Future, Out, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.scoped.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let Some(key) = (self.key)(&request) else {
            return LockFuture::unlocked(self.scoped.call(request));
        };
        let ManagerService { manager, inner } = &mut self.scoped;
        // A clone has not been polled ready, so the request takes the original.
        let clone = inner.clone();
        let mut ready = std::mem::replace(inner, clone);
        let lock = self.options.apply(manager.lock(key));
        let unlocked_body = self.options.release_at_headers.then(|| manager.clone());
        let content_type = request.headers().get(CONTENT_TYPE);
        let grpc =
            content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));

        let outbox = Outbox::default();
        let sender = outbox.clone();
        let exchange = manager.scope(lock.run(move |lease| {
            request.extensions_mut().insert(lease);
            respond(move || ready.call(request), sender, unlocked_body)
        }));
        LockFuture::locked(Box::pin(exchange), outbox, grpc)
    }
}

impl<S, F> fmt::Debug for LockService<S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockService").field("options", &self.options).finish_non_exhaustive()
    }
}
