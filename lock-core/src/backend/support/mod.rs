//! Plumbing that backends share.

mod batcher;
mod per_runtime;
mod routine;

pub use batcher::{BatchLimits, Batcher, Priority};
pub use per_runtime::PerRuntime;
pub use routine::Routine;
