//! Reaching the cluster through whichever member works.

pub(crate) mod failure;
pub(crate) mod flight;
pub(crate) mod link;
pub(crate) mod session;
pub(crate) mod settings;
