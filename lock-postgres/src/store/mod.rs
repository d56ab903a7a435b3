//! How locks are read and written: one statement for a free key, a swap for a contended one.

pub(crate) mod batch;
pub(crate) mod contended;
pub(crate) mod fast_path;

mod listener;
mod record;
