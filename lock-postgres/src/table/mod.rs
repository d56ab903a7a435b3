//! The table and its helpers: their names, their creation, and the check of a lease at commit.

mod check;
mod names;
mod setup;

pub use check::is_stale_lease;
pub use names::LeaseTable;
pub(crate) use names::{DEFAULT_NAME, DEFAULT_SCHEMA};
