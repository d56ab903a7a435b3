//! Plumbing that backends share.

mod batcher;
mod per_runtime;
mod routine;

pub use batcher::{BatchLimits, Batcher};
pub use per_runtime::PerRuntime;
pub use routine::Routine;
