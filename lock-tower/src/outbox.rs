//! How the parts of a response leave a locked call that is still running.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use http::response::Parts;
use http_body::{Frame, SizeHint};
use lock_core::LockError;
use parking_lot::Mutex;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Locked<T> = Pin<Box<dyn Future<Output = Result<T, LockError>> + Send>>;

/// What polling a body gives.
pub(crate) type Next = Option<Result<Frame<Bytes>, BoxError>>;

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
        self.0.lock().take()
    }

    /// Pauses for one poll. It needs no waker, since the poller gets the piece and is not pending.
    pub(crate) async fn send(&self, piece: Piece) {
        let mut unsent = Some(piece);
        poll_fn(|_| {
            let Some(piece) = unsent.take() else { return Poll::Ready(()) };
            *self.0.lock() = Some(piece);
            Poll::Pending
        })
        .await;
    }
}
