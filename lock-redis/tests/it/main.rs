//! The Redis backend against real servers and real processes.

mod cancellation;
mod child;
#[cfg(feature = "cluster")]
mod cluster;
mod conformance;
mod connecting;
mod errors;
mod layout;
mod loss;
mod model;
mod renewal;
mod replicas;
mod restart;
#[cfg(feature = "sentinel")]
mod sentinel;
mod support;
mod waiting;
