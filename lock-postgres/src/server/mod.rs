//! The connections to the server, and what it says about itself.

pub(crate) mod description;
pub(crate) mod driver;
pub(crate) mod pool;
pub(crate) mod session;
pub(crate) mod statements;
