//! What is stored, and who holds a lock by it. A release freezes these.

pub(crate) mod entry;
pub(crate) mod layout;
pub(crate) mod queue;
pub(crate) mod record;
