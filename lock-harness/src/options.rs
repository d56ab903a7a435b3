//! The command line.

use std::time::Duration;

use clap::Parser;

use crate::deployment::Shape;
use crate::schedule::Kind;

/// Runs lock workers under a seeded schedule of faults, and checks what they recorded.
///
/// Exits with 1 on a violation, and with 2 if the run could not be carried out.
#[derive(Debug, Parser)]
pub(crate) struct Options {
    /// The servers to start.
    pub(crate) deployment: Shape,
    /// Fixes the faults and each worker's choices. Random by default.
    #[arg(long)]
    pub(crate) seed: Option<u64>,
    /// Stops after this many faults. By default, after one of each kind.
    #[arg(long)]
    pub(crate) faults: Option<usize>,
    /// Starts no fault after this long.
    #[arg(long, value_parser = humantime::parse_duration)]
    pub(crate) duration: Option<Duration>,
    /// Injects only these kinds of fault.
    #[arg(long, value_delimiter = ',')]
    pub(crate) only: Vec<Kind>,
    /// The number of worker processes.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(2..=64))]
    pub(crate) workers: u64,
    /// The mean pause between the calls of each of a worker's tasks.
    #[arg(long, default_value = "20ms", value_parser = humantime::parse_duration)]
    pub(crate) pause: Duration,
    /// How many calls each worker also makes at once, up to 20 times a second.
    #[arg(long, default_value_t = 4)]
    pub(crate) burst: usize,
    /// The query of the workers' URL, such as `min_replicas=0`.
    #[arg(long)]
    pub(crate) url_options: Option<String>,
    /// Lets bodies run on after their lock is lost, which the checker must catch.
    #[arg(long)]
    pub(crate) finish_on_lost: bool,
}
