//! The servers of a run, and the links by which workers reach them.

mod leftovers;
mod postgres_pair;
mod servers;
mod store_clock;

pub(crate) use leftovers::leftovers;
pub(crate) use servers::{Deployment, Servers};
