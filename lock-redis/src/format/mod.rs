//! What is stored: format version 1. Every later release must read it as it is.

pub(crate) mod layout;
pub(crate) mod record;
pub(crate) mod snapshot;
