//! What every store does alike, against real servers.

mod credentials;
mod operations;
mod setup;
mod stores;
