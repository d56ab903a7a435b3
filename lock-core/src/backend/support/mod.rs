//! Plumbing that backends share.

mod announce;
mod batcher;
mod credentials;
mod per_runtime;
mod routine;
mod runtime;

pub use announce::announce;
pub use batcher::{BatchLimits, Batcher, Priority};
pub use credentials::{CredentialSource, Credentials};
pub use per_runtime::PerRuntime;
pub use routine::Routine;
pub use runtime::{check_timers, needing_io};
