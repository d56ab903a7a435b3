//! From a URL to an open connection.

pub(crate) mod connector;
pub(crate) mod encryption;
pub(crate) mod url;
