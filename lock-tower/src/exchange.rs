//! The work under the lock: the handler, and then its response body.
//!
//! Both are one locked call, so a stream gets re-entry, loss checks and the order of drop and
//! release from `lock-core`. The response future polls that call until the head comes out, and
//! the response body polls it from there.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use bytes::Bytes;
use http::Response;
use http_body::Body;
use lock_core::LockManager;

use crate::body::LockBody;
use crate::outbox::{BoxError, Next, Outbox, Piece};
use crate::scope::Scoped;

/// The part of the response that goes out after the release, and only if the lock lasted.
pub(crate) enum Ending<B, E> {
    Whole(Result<Response<LockBody<B>>, E>),
    LastOfStream(Next),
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
