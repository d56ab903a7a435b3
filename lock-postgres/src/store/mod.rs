//! How locks are read and written: a fast path for a free key, and the whole rule for any other.

pub(crate) mod batch;
pub(crate) mod contended;
pub(crate) mod fast_path;
pub(crate) mod numbers;

mod listener;
mod record;
