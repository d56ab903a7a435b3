//! The response future, which ends when the response's head is known.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use lock_core::LockError;
use pin_project_lite::pin_project;

use crate::body::LockBody;
use crate::exchange::Ending;
use crate::outbox::{Locked, Outbox, Piece};
use crate::scope::Scoped;

pin_project! {
    /// The future of a [`LockService`](crate::LockService). Dropping it drops the handler, and
    /// then frees the lock or the place in the queue.
    pub struct LockFuture<F, B, E> {
        #[pin]
        state: State<F, B, E>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<F, B, E> {
        Unlocked { #[pin] inner: Scoped<F> },
        Locked { exchange: Option<Locked<Ending<B, E>>>, outbox: Outbox, grpc: bool },
    }
}

impl<F, B, E> LockFuture<F, B, E> {
    pub(crate) fn unlocked(inner: Scoped<F>) -> Self {
        Self { state: State::Unlocked { inner } }
    }

    pub(crate) fn locked(exchange: Locked<Ending<B, E>>, outbox: Outbox, grpc: bool) -> Self {
        Self { state: State::Locked { exchange: Some(exchange), outbox, grpc } }
    }
}

impl<F, B: 'static, E: 'static> Future for LockFuture<F, B, E>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Result<Response<LockBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (slot, outbox, grpc) = match self.project().state.project() {
            Projected::Unlocked { inner } => {
                return inner.poll(context).map_ok(|response| response.map(LockBody::scoped));
            }
            Projected::Locked { exchange, outbox, grpc } => (exchange, outbox, *grpc),
        };
        let mut exchange = slot.take().expect("a response future was polled after it finished");
        let polled = exchange.as_mut().poll(context);
        Poll::Ready(match polled {
            Poll::Ready(Ok(Ending::Whole(response))) => response,
            Poll::Ready(Ok(Ending::LastOfStream(_))) => unreachable!("a stream's head comes first"),
            Poll::Ready(Err(error)) => Ok(refusal(&error, grpc)),
            Poll::Pending => {
                let Some(Piece::Head(head, size)) = outbox.take() else {
                    *slot = Some(exchange);
                    return Poll::Pending;
                };
                let rest = Box::pin(async move {
                    exchange.await.map(|ending| match ending {
                        Ending::LastOfStream(last) => last,
                        Ending::Whole(_) => unreachable!("a response has one head"),
                    })
                });
                Ok(Response::from_parts(*head, LockBody::streaming(rest, outbox.clone(), size)))
            }
        })
    }
}

fn refusal<B>(error: &LockError, grpc: bool) -> Response<LockBody<B>> {
    let response =
        if grpc { error.to_grpc_response().map(|()| "") } else { error.to_http_response() };
    response.map(|text| LockBody::buffered(Bytes::from_static(text.as_bytes())))
}

impl<F, B, E> fmt::Debug for LockFuture<F, B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockFuture").finish_non_exhaustive()
    }
}
