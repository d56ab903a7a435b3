//! What a call holds: its options, its state, and the holder's view of it. There is no I/O here.

mod hold;
mod options;
mod renewal_state;
mod view;

pub(crate) use hold::{Grant, Hold, Loss, Remains, RenewalRound};
pub(crate) use options::{LeaseOptions, check_key};
pub(crate) use view::Holds;
pub use view::{Lease, ManyKeys, OneKey};
