//! From what the user typed to an open connection.

pub(crate) mod connector;
pub(crate) mod process_id;
pub(crate) mod url;

mod defaults;
mod encryption;
mod environment;
#[cfg(feature = "tls")]
mod tls;
