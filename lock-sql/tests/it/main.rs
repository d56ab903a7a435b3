//! The journals, on a store in memory whose requests are late, lost and out of order.

mod simulation;
mod store;
