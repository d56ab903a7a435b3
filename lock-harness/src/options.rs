//! The command line.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::goal::Goal;
use crate::kind::Kind;
use crate::schedule::Schedule;
use crate::shape::Shape;

const USUAL_PAIRS: u8 = 30;

/// Runs lock workers under a seeded schedule of faults, and checks what they recorded.
///
/// Exits with 1 on a violation, and with 2 if the run could not be carried out.
#[derive(Debug, Parser)]
pub(crate) struct Options {
    /// The servers to start. Several run side by side.
    #[arg(required_unless_present = "all")]
    deployments: Vec<Shape>,
    /// Runs every deployment.
    #[arg(long, conflicts_with = "deployments")]
    all: bool,
    /// Fixes the faults and each worker's choices. Random by default.
    #[arg(long)]
    pub(crate) seed: Option<u64>,
    /// Stops after this many faults in all. By default, after one of each kind.
    #[arg(long)]
    faults: Option<usize>,
    /// Goes on until there have also been this many grants in all.
    #[arg(long)]
    grants: Option<usize>,
    /// Starts no fault after this long.
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Injects only these kinds of fault.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Kind>,
    /// The percentage of faults that are joined by a second. 30 by default, and 0 with `--only`.
    #[arg(long, num_args = 0..=1, default_missing_value = "100")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    pairs: Option<u8>,
    /// The number of worker processes.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(2..=64))]
    pub(crate) workers: u64,
    /// The longest standing round trip between a worker and the store. 0 switches them off.
    #[arg(long, value_name = "MAX", default_value = "150ms")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(crate) round_trip: Duration,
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
    /// Renews no lease, whatever the records say, which the checker must catch.
    #[arg(long)]
    pub(crate) skip_renewals: bool,
}

impl Options {
    pub(crate) fn goal(&self) -> Goal {
        Goal { grants: self.grants, faults: self.faults, duration: self.duration }
    }

    /// One for each deployment, with the kinds that suit it.
    pub(crate) fn schedules(&self) -> Result<Vec<Schedule>> {
        let shapes = if self.all { Shape::value_variants() } else { &self.deployments };
        for kind in &self.only {
            ensure!(
                shapes.iter().any(|&shape| kind.suits(shape)),
                "{kind} suits no deployment of this run"
            );
        }
        let (wanted, usual_pairs) = match self.only.as_slice() {
            [] => (Kind::value_variants(), USUAL_PAIRS),
            only => (only, 0),
        };
        let schedule = |&shape| {
            let kinds: Vec<_> = wanted.iter().copied().filter(|kind| kind.suits(shape)).collect();
            ensure!(!kinds.is_empty(), "none of these kinds suits {shape}");
            Ok(Schedule {
                shape,
                kinds,
                seats: self.workers,
                pairs: self.pairs.unwrap_or(usual_pairs),
            })
        };
        shapes.iter().map(schedule).collect()
    }
}
