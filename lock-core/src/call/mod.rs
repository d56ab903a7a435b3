//! One locked call, on the caller's task: from its first acquire to its release.

pub(crate) mod reentry;

mod acquire;
mod acquire_key;
mod blocking;
mod choose;
mod enter;
mod manager_state;
mod next_step;
mod ownership;
mod period;
mod section;
mod span;
mod stealing;

pub(crate) use blocking::block_on;
pub(crate) use enter::{Call, Keys, NO_TICKETS, Pick};
pub(crate) use manager_state::{ManagerState, Settings};
pub(crate) use ownership::Ownership;
pub use section::{OnLost, Outcome, Section};
pub(crate) use span::CallSpan;
