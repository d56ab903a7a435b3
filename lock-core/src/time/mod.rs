//! Clocks, and the rules that say how long things last.

pub(crate) mod rules;

mod clock;

pub(crate) use clock::{AtomicTick, Clock, Length, Tick};
pub use clock::{round_up, uptime};
