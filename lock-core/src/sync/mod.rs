//! Threads and processes.

pub(crate) mod process;

mod in_flight;

pub(crate) use in_flight::{Entered, InFlight};
