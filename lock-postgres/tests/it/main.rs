//! The backend against real servers.

mod conformance;
mod connecting;
mod contention;
mod crashes;
#[cfg(feature = "tls")]
mod environment;
mod failover;
mod grants;
mod rows;
mod setup;
mod table;
#[cfg(feature = "tls")]
mod tls;
mod transactions;
mod wake_ups;
