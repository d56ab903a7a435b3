#![doc = include_str!("../README.md")]

// The layers, from the top. Each uses only those after it.
#[cfg(feature = "records")]
pub mod records;

#[cfg(feature = "server")]
pub mod server;

mod poller;

mod recent;

mod sweeps;

mod limits;

pub use limits::{BUSY_ROW, USUAL_PATIENCE, check_key, key_range};
pub use poller::{Lookout, Poller};
pub use recent::RecentKeys;
pub use sweeps::{SWEEP_PERIOD, Sweeps};
