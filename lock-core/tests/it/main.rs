//! The manager's promises, checked against stores in memory.

mod admission;
mod campaign;
mod cancellation;
mod deadlines;
mod doubt;
mod errors;
mod limits;
mod local;
mod logs;
mod loss;
#[cfg(feature = "metrics")]
mod meters;
mod min_hold;
mod probe;
mod reentry;
mod renewal;
mod resolution;
mod several_keys;
mod shutdown;
mod simulation;
mod support;
mod threads;
mod waiting;
