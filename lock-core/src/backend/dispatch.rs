//! Settles between a manager that gives up on an acquire and a backend that is about to send it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Of a backend that says nothing, and so may have sent it.
const UNKNOWN: u32 = 0;
const HELD_BACK: u32 = 1;
const SENT: u32 = 2;
const STATES: u32 = 4;

/// One of an owner's acquires. The numbers are multiples of `STATES`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attempt(u32);

/// An owner's present attempt, plus its state.
#[derive(Default)]
pub(crate) struct Dispatch(AtomicU32);

impl Dispatch {
    #[inline]
    pub(super) fn hold_back(&self, Attempt(attempt): Attempt) {
        let _ = self.0.compare_exchange(attempt + UNKNOWN, attempt + HELD_BACK, Relaxed, Relaxed);
    }

    #[inline]
    pub(super) fn send(&self, Attempt(attempt): Attempt) -> bool {
        let is_present = |now: u32| (now - now % STATES == attempt).then_some(attempt + SENT);
        self.0.try_update(Relaxed, Relaxed, is_present).is_ok()
    }

    /// Moves on to the next attempt, and says whether this one may have been sent.
    pub(crate) fn give_up(&self, attempt: &mut Attempt) -> bool {
        attempt.0 = attempt.0.wrapping_add(STATES);
        self.0.swap(attempt.0, Relaxed) % STATES != HELD_BACK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acquire_is_either_stopped_or_counted_as_sent() {
        let (dispatch, mut attempt) = (Dispatch::default(), Attempt::default());
        assert!(dispatch.give_up(&mut attempt), "a backend that says nothing may have sent it");

        let stopped = attempt;
        dispatch.hold_back(stopped);
        assert!(!dispatch.give_up(&mut attempt));
        dispatch.hold_back(attempt);
        assert!(!dispatch.send(stopped));

        assert!(dispatch.send(attempt) && dispatch.send(attempt));
        dispatch.hold_back(attempt);
        assert!(dispatch.give_up(&mut attempt));
    }
}
