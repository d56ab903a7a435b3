//! Interleaves the entrants of one workload, and reports their medians.

use std::time::Duration;

use crate::driver::{Lock, Sample, Shape, drive};
use crate::server_stats::ServerStats;

pub(crate) const HEADER: &str = "\
| Workload | Entrant | Cycles/s | Spread | First entrant's ratio | Redis CPU/cycle | p99 wait |
|---|---|--:|--:|--:|--:|--:|";

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) rounds: u32,
    pub(crate) round: Duration,
    pub(crate) alone: bool,
}

type Run<'a> = Box<dyn Fn(Duration) -> Sample + 'a>;

pub(crate) struct Race<'a> {
    title: &'a str,
    stats: Option<ServerStats>,
    entrants: Vec<(&'static str, Run<'a>)>,
}

/// A workload's title, and each entrant's median rate.
pub(crate) struct Standings {
    pub(crate) title: String,
    pub(crate) rates: Vec<(&'static str, f64)>,
}

impl<'a> Race<'a> {
    pub(crate) fn new(title: &'a str, stats: Option<ServerStats>) -> Self {
        Self { title, stats, entrants: Vec::new() }
    }

    pub(crate) fn enter<L: Lock>(
        self,
        name: &'static str,
        shape: Shape,
        connect: impl AsyncFn() -> L + Sync + 'a,
    ) -> Self {
        self.enter_with(name, move |length| drive(shape, length, &connect))
    }

    pub(crate) fn enter_with(
        mut self,
        name: &'static str,
        run: impl Fn(Duration) -> Sample + 'a,
    ) -> Self {
        self.entrants.push((name, Box::new(run)));
        self
    }

    pub(crate) fn run(mut self, plan: Plan) -> Standings {
        if plan.alone {
            self.entrants.truncate(1);
        }
        let mut results: Vec<Vec<(Sample, f64)>> = vec![Vec::new(); self.entrants.len()];
        let cpu = || self.stats.as_ref().map_or(0.0, ServerStats::cpu_seconds);
        eprint!("{} ", self.title);
        for round in 0..plan.rounds as usize {
            // Each round starts with another entrant, so that none always follows the same one.
            for index in (0..self.entrants.len()).map(|turn| (turn + round) % self.entrants.len()) {
                let before = cpu();
                let sample = self.entrants[index].1(plan.round);
                results[index].push((sample, (cpu() - before) * 1e6 / sample.all_cycles as f64));
                eprint!(".");
            }
        }
        eprintln!();

        let mut rates: Vec<(&'static str, f64)> = Vec::new();
        for ((name, _), rounds) in self.entrants.iter().zip(&results) {
            let sorted = sorted(rounds.iter().map(|(sample, _)| sample.per_second));
            let rate = sorted[sorted.len() / 2];
            let spread = (sorted[sorted.len() - 1] - sorted[0]) / rate * 50.0;
            let ratio = rates.first().map(|(_, first)| format!("{:.2}x", first / rate));
            let cpu = self.stats.as_ref().and(median(rounds.iter().map(|(_, cpu)| *cpu)));
            let wait = median(
                rounds.iter().filter_map(|(sample, _)| Some(sample.p99_wait?.as_secs_f64() * 1e3)),
            );
            println!(
                "| {} | {name} | {rate:.0} | ±{spread:.0}% | {} | {} | {} |",
                if rates.is_empty() { self.title } else { "" },
                ratio.unwrap_or_default(),
                cpu.map(|micros| format!("{micros:.1} µs")).unwrap_or_default(),
                wait.map(|millis| format!("{millis:.1} ms")).unwrap_or_default(),
            );
            rates.push((name, rate));
        }
        Standings { title: self.title.to_owned(), rates }
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

pub(crate) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let values = sorted(values);
    values.get(values.len() / 2).copied()
}
