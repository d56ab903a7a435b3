//! The backend against real servers.

mod conformance;
mod connecting;
mod contention;
mod crashes;
#[path = "../../../lock-testkit/tests/scenarios/crowds.rs"]
mod crowds;
mod dialects;
mod distance;
#[cfg(feature = "tls")]
mod environment;
mod failover;
mod grants;
mod model;
mod rows;
#[path = "../../../lock-testkit/tests/scenarios/mod.rs"]
mod scenarios;
mod setup;
mod stalls;
mod table;
#[cfg(feature = "tls")]
mod tls;
mod transactions;
mod wake_ups;
