//! Times the lock crates beside rslock and hand-written locks, on servers that it starts itself.

mod bare;
mod chart;
mod compile;
mod distance;
mod driver;
mod etcd;
mod floor;
mod held;
mod jobs;
mod layer;
mod lockctl;
mod mysql;
mod ours;
mod postgres;
mod postgres_floor;
mod queue;
mod race;
mod rivals;
mod server_stats;
mod sqlite;
mod workloads;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::race::Plan;

/// Runs each workload's entrants in turn, round after round, and prints Markdown on stdout.
#[derive(Parser)]
struct Args {
    /// Run only these workloads
    #[arg(value_parser = workloads::NAMES)]
    only: Vec<String>,
    /// Rounds for each entrant
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of one round
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    round: Duration,
    /// Run only each workload's first entrant, as under a profiler
    #[arg(long)]
    alone: bool,
    /// Where to draw the chart
    #[arg(long, default_value = "target/performance.svg")]
    chart: PathBuf,
}

fn main() -> Result<()> {
    if let Some(order) = held::order_for_child() {
        return held::run_child(&order);
    }
    if let Some(order) = distance::order_for_child() {
        return distance::run_child(&order);
    }
    let args = Args::parse();
    ensure!(!cfg!(debug_assertions), "figures from a debug build mean nothing: add --release");
    let plan = Plan { rounds: args.rounds, round: args.round, alone: args.alone };

    println!("{}", race::HEADER);
    let mut charted = Vec::new();
    for name in workloads::NAMES
        .into_iter()
        .filter(|name| args.only.is_empty() || args.only.iter().any(|only| only == name))
    {
        charted.extend(workloads::run(name, plan)?);
    }
    if !charted.is_empty() {
        chart::draw(&args.chart, &charted)?;
        eprintln!("The chart is in {}", args.chart.display());
    }
    Ok(())
}
