//! The servers of a run, and the links by which workers reach them.

mod distances;
mod leftovers;
mod link;
mod probe;
mod servers;
mod sql_pair;
mod sql_server;
mod store_clock;

pub(crate) use leftovers::leftovers;
pub(crate) use link::Link;
pub(crate) use probe::probed;
pub(crate) use servers::{Deployment, FILE, Servers};
