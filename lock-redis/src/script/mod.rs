//! How calls become script invocations. None of it is stored, so it may change in any release.

pub(crate) mod op;
pub(crate) mod pack;
pub(crate) mod source;
pub(crate) mod unpack;
