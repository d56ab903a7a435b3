//! The backend against real servers.

mod conformance;
mod setup;
