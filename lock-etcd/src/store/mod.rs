//! Reading and writing entries, and following them.

pub(crate) mod claims;
pub(crate) mod exchange;
pub(crate) mod leases;
pub(crate) mod marker;
pub(crate) mod request;
pub(crate) mod terms;
pub(crate) mod watches;

mod transaction;
mod view;
