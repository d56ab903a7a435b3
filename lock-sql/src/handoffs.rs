//! Tells a waiter that its turn has come.

use lock_core::backend::{Handoff, Notices};

/// Lets a waiter start if the hand-off is `trusted` as much as a grant, and otherwise makes it ask.
pub fn post(notices: &Notices, handoff: Handoff, in_full: bool, trusted: bool) {
    match trusted {
        true if in_full => notices.hand_off_in_full(handoff),
        true => notices.hand_off(handoff),
        false => notices.nudge(handoff.owner),
    }
}
