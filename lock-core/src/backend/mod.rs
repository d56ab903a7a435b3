//! For authors of backends: the [`LockBackend`] trait and the parts that backends share.
//!
//! Deadlines, retries, renewal and waiting are the manager's work. A backend may repeat a request
//! only if it knows that the request had no effect.

pub mod admission;
pub mod monitor;

pub(crate) mod gathering;
pub(crate) mod limits;
pub(crate) mod timed;

mod answer;
mod claim;
mod contract;
mod dispatch;
mod dynamic;
mod error;
mod inspection;
#[cfg(feature = "serde")]
mod json;
mod local;
mod mode;
mod notices;
mod owner;
mod reminder;
mod store_info;
mod support;
mod sweeper;

pub use answer::{Acquisition, Release, Renewal};
pub use async_trait::async_trait;
pub use claim::{Caller, Claim, Predecessor};
pub(crate) use claim::{Claimant, Purpose};
pub(crate) use contract::NO_INSPECTION;
pub use contract::{Capabilities, LockBackend};
pub use error::BackendError;
pub use inspection::{HolderInfo, HolderState, LockInfo, Revocation, WaiterInfo};
pub use limits::MAX_KEY_BYTES;
pub use local::LocalBackend;
pub use mode::{Mode, UnknownMode};
pub use notices::{Doubt, Handoff, Notices};
pub(crate) use notices::{Holders, KeyFilter, Mailbox, Notice};
pub use owner::OwnerToken;
pub use store_info::{Finding, Guarantee, StoreInfo};
pub use support::{
    BatchLimits, Batcher, CredentialSource, Credentials, PerRuntime, Priority, Routine, announce,
    check_timers, needing_io,
};
pub use sweeper::Sweeper;

pub use crate::time::rules::LEAST_PATIENCE;
pub use crate::time::{round_up, uptime};
