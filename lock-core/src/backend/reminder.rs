//! Spares a call its timer, which costs more than the rest of a batched call.
//!
//! A batcher promises to wake each caller soon, answered or not. The manager sets a call's timer
//! only if that call is still pending then, or if it got no such promise.

use std::cell::Cell;
use std::task::Waker;
use std::time::Duration;

/// The longest that a promise takes.
pub(super) const WITHIN: Duration = Duration::from_millis(250);

thread_local! {
    /// The waker that got the last promise. A future in between may have put in its own.
    static PROMISED: Cell<Option<*const ()>> = const { Cell::new(None) };
}

/// `waker` will be woken [`WITHIN`] that time.
#[inline]
pub(super) fn promise(waker: &Waker) {
    PROMISED.set(Some(waker.data()));
}

/// A future that made a promise has been dropped.
#[inline]
pub(super) fn withdraw() {
    PROMISED.set(None);
}

/// Runs `poll`, and says whether it promised to wake `waker`.
#[inline]
pub(super) fn is_promised<T>(waker: &Waker, poll: impl FnOnce() -> T) -> (T, bool) {
    withdraw();
    (poll(), PROMISED.take() == Some(waker.data()))
}
