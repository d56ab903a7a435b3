//! The manager's promises, checked against stores in memory.

mod admission;
mod blocking;
mod campaign;
mod cancellation;
mod choices;
mod deadlines;
mod doubt;
mod errors;
mod lead;
mod lending;
mod limits;
mod local;
mod logs;
mod loss;
#[cfg(feature = "metrics")]
mod meters;
mod min_hold;
mod once_per;
mod outlive;
mod probe;
mod reentry;
mod renewal;
mod resolution;
mod several_keys;
mod shutdown;
mod simulation;
mod support;
mod threads;
mod tickets;
mod waiting;
