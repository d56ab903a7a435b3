//! How journals are read, written and removed.

pub(crate) mod blocked;
pub(crate) mod journals;
pub(crate) mod scan;
