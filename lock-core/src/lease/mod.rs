//! What a call holds: its options, its state, and the holder's view of it. There is no I/O here.

mod hold;
mod options;
mod renewal_state;
mod turn;
mod turnstile;
mod view;

pub(crate) use hold::rounds::RenewalRound;
pub(crate) use hold::{Grant, Hold, Loss, Remains};
pub(crate) use options::{LeaseOptions, check_key};
pub(crate) use turn::Turn;
pub(crate) use view::{Holds, Reentered, ReenteredKey};
pub use view::{Lease, ManyKeys, OneKey};
