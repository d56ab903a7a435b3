//! The work under the lock: the handler, and then its response body.
//!
//! Both are one locked call, so a stream gets re-entry, loss checks and the order of drop and
//! release from `lock-core`. The response future polls that call until the head comes out, and
//! the response body polls it from there.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;

use bytes::Bytes;
use http::Response;
use http::response::Parts;
use http_body::{Body, Frame, SizeHint};
use lock_core::{LockError, LockManager};

use crate::BoxError;
use crate::body::LockBody;
use crate::scope::Scoped;

pub(crate) type Locked<T> = Pin<Box<dyn Future<Output = Result<T, LockError>> + Send>>;

/// What polling a body gives.
pub(crate) type Next = Option<Result<Frame<Bytes>, BoxError>>;

/// The part of the response that goes out after the release, and only if the lock lasted.
pub(crate) enum Ending<B, E> {
    Whole(Result<Response<LockBody<B>>, E>),
    LastOfStream(Next),
}

/// A part of the response that goes out under the lock, with the size of what follows it.
pub(crate) enum Piece {
    Head(Box<Parts>, SizeHint),
    Frame(Frame<Bytes>, SizeHint),
}

/// Carries pieces out of the locked call. Whoever polls the call empties it after each poll.
#[derive(Clone, Default)]
pub(crate) struct Outbox(Arc<Mutex<Option<Piece>>>);

impl Outbox {
    pub(crate) fn take(&self) -> Option<Piece> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Pauses for one poll. It needs no waker, since the poller gets the piece and is not pending.
    async fn send(&self, piece: Piece) {
        let mut unsent = Some(piece);
        poll_fn(|_| {
            let Some(piece) = unsent.take() else { return Poll::Ready(()) };
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(piece);
            Poll::Pending
        })
        .await;
    }
}

/// `unlocked_body` is the manager for a body that is to run after the release.
pub(crate) async fn respond<F, B, E>(
    handler: impl FnOnce() -> F,
    outbox: Outbox,
    unlocked_body: Option<LockManager>,
) -> Ending<B, E>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes, Error: Into<BoxError>>,
{
    let (head, body) = match handler().await {
        Ok(response) => response.into_parts(),
        Err(error) => return Ending::Whole(Err(error)),
    };
    let whole = |head, body| Ending::Whole(Ok(Response::from_parts(head, body)));
    if let Some(manager) = unlocked_body {
        return whole(head, LockBody::scoped(Scoped::new(manager, body)));
    }
    if body.is_end_stream() {
        return whole(head, LockBody::buffered(Bytes::new()));
    }
    let mut body = pin!(body);
    let size = body.size_hint();

    // A known length does not prove that the work is done, but ending at the first poll does.
    let mut first = Poll::Pending;
    if size.exact().is_some() {
        first = poll_fn(|context| Poll::Ready(body.as_mut().poll_frame(context)))
            .await
            .map_err(Into::into);
    }
    if body.is_end_stream()
        && let Poll::Ready(Some(Ok(frame))) = &mut first
        && let Some(data) = frame.data_mut()
    {
        return whole(head, LockBody::buffered(std::mem::take(data)));
    }

    outbox.send(Piece::Head(Box::new(head), size)).await;
    loop {
        let next = match std::mem::replace(&mut first, Poll::Pending) {
            Poll::Ready(next) => next,
            Poll::Pending => {
                poll_fn(|context| body.as_mut().poll_frame(context).map_err(Into::into)).await
            }
        };
        match next {
            Some(Ok(frame)) if frame.is_data() && !body.is_end_stream() => {
                outbox.send(Piece::Frame(frame, body.size_hint())).await;
            }
            last => return Ending::LastOfStream(last),
        }
    }
}
