//! The response body, which owns the locked call while it streams.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::outbox::{BoxError, Locked, Next, Outbox, Piece};
use crate::scope::Scoped;

pin_project! {
    /// The response body of a [`LockService`](crate::LockService). While it streams it holds the
    /// lock, until it ends or is dropped. If the lock is lost, it ends with an error.
    pub struct LockBody<B> {
        #[pin]
        kind: Kind<B>,
    }
}

pin_project! {
    #[project = Projected]
    enum Kind<B> {
        Scoped { #[pin] body: Scoped<B> },
        Buffered { data: Bytes },
        Streaming { rest: Locked<Next>, outbox: Outbox, size: SizeHint },
    }
}

impl<B> LockBody<B> {
    pub(crate) fn scoped(body: Scoped<B>) -> Self {
        Self { kind: Kind::Scoped { body } }
    }

    pub(crate) fn buffered(data: Bytes) -> Self {
        Self { kind: Kind::Buffered { data } }
    }

    pub(crate) fn streaming(rest: Locked<Next>, outbox: Outbox, size: SizeHint) -> Self {
        Self { kind: Kind::Streaming { rest, outbox, size } }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for LockBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Next> {
        match self.as_mut().project().kind.project() {
            Projected::Scoped { body } => body.poll_frame(context).map_err(Into::into),
            Projected::Buffered { data } => {
                Poll::Ready((!data.is_empty()).then(|| Ok(Frame::data(std::mem::take(data)))))
            }
            Projected::Streaming { rest, outbox, size } => {
                if let Poll::Ready(ending) = rest.as_mut().poll(context) {
                    self.set(Self::buffered(Bytes::new()));
                    // Servers log a body's error and gRPC sends it on, so it must not name the key.
                    let hidden = |error: lock_core::LockError| error.to_http_response().into_body();
                    return Poll::Ready(
                        ending.unwrap_or_else(|error| Some(Err(hidden(error).into()))),
                    );
                }
                let Some(Piece::Frame(frame, left)) = outbox.take() else { return Poll::Pending };
                *size = left;
                Poll::Ready(Some(Ok(frame)))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Scoped { body } => body.is_end_stream(),
            Kind::Buffered { data } => data.is_empty(),
            Kind::Streaming { .. } => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Scoped { body } => body.size_hint(),
            Kind::Buffered { data } => SizeHint::with_exact(data.len() as u64),
            Kind::Streaming { size, .. } => *size,
        }
    }
}

impl<B> fmt::Debug for LockBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockBody").finish_non_exhaustive()
    }
}
