//! The Redis backend against real servers and real processes.

mod cancellation;
mod child;
mod cluster;
mod conformance;
mod connecting;
mod data_loss;
mod distance;
mod errors;
mod hosts;
mod layout;
mod loss;
mod model;
mod renewal;
mod replicas;
#[path = "../../../lock-testkit/tests/scenarios/mod.rs"]
mod scenarios;
#[cfg(feature = "sentinel")]
mod sentinel;
mod slow_script;
mod stalls;
mod support;
#[cfg(feature = "tls")]
mod tls;
mod two_primaries;
mod unchecked;
mod waiting;
