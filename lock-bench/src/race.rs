//! Interleaves the entrants of one workload, and reports their medians.

use std::rc::Rc;
use std::time::Duration;

use crate::driver::{Lock, Sample, Shape, drive};
use crate::server_stats::ServerStats;

pub(crate) const HEADER: &str = "\
| Workload | Entrant | Cycles/s | Spread | First entrant's ratio | Client CPU | First entrant's ratio | Allocations | Redis CPU | Time |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|";

/// The length of the extra round in which allocations are counted.
const COUNTING: Duration = Duration::from_millis(150);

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
    entrants: Vec<Entrant<'a>>,
}

struct Entrant<'a> {
    name: &'static str,
    run: Run<'a>,
    /// The same on a current-thread runtime, where one thread makes all the allocations.
    on_one_thread: Option<Run<'a>>,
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
        mut self,
        name: &'static str,
        shape: Shape,
        connect: impl AsyncFn() -> L + Sync + 'a,
    ) -> Self {
        let connect = Rc::new(connect);
        let run = |shape| -> Run<'a> {
            let connect = Rc::clone(&connect);
            Box::new(move |length| drive(shape, length, &*connect))
        };
        let on_one_thread = Some(run(Shape { current_thread: true, ..shape }));
        self.entrants.push(Entrant { name, run: run(shape), on_one_thread });
        self
    }

    pub(crate) fn enter_with(
        mut self,
        name: &'static str,
        run: impl Fn(Duration) -> Sample + 'a,
    ) -> Self {
        self.entrants.push(Entrant { name, run: Box::new(run), on_one_thread: None });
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
                let sample = (self.entrants[index].run)(plan.round);
                results[index].push((sample, (cpu() - before) * 1e6 / sample.all_cycles as f64));
                eprint!(".");
            }
        }
        eprintln!();

        let mut rates: Vec<(&'static str, f64)> = Vec::new();
        for (Entrant { name, on_one_thread, .. }, rounds) in self.entrants.iter().zip(&results) {
            let sorted = sorted(rounds.iter().map(|(sample, _)| sample.per_second));
            let rate = sorted[sorted.len() / 2];
            let spread = (sorted[sorted.len() - 1] - sorted[0]) / rate * 50.0;
            // Within each round, since the machine's slow spells last longer than that.
            let ratio = |of: fn(&Sample) -> Option<f64>| {
                let pairs = results[0].iter().zip(rounds).filter(|_| !rates.is_empty());
                let ratios = pairs.filter_map(|((first, _), (own, _))| Some(of(first)? / of(own)?));
                median(ratios).map(|ratio| format!("{ratio:.2}x")).unwrap_or_default()
            };
            let cpu = self.stats.as_ref().and(median(rounds.iter().map(|(_, cpu)| *cpu)));
            let millis = |of: fn(&Sample) -> Option<Duration>| {
                median(
                    rounds.iter().filter_map(|(sample, _)| Some(of(sample)?.as_secs_f64() * 1e3)),
                )
            };
            let wait = millis(|sample| sample.p99_wait).map(|it| format!("p99 wait {it:.1} ms"));
            let cycle = millis(|sample| sample.mean_cycle).map(|it| format!("cycle {it:.1} ms"));
            let client = millis(|sample| sample.cpu_per_cycle);
            let counts = cfg!(feature = "allocations") && !plan.alone;
            let counted = on_one_thread.as_ref().filter(|_| counts).map(|run| run(COUNTING));
            let allocations = counted.map(|it| it.allocations as f64 / it.all_cycles as f64);
            println!(
                "| {} | {name} | {rate:.0} | ±{spread:.0}% | {} | {} | {} | {} | {} | {} |",
                if rates.is_empty() { self.title } else { "" },
                ratio(|sample| Some(sample.per_second)),
                client.map(|millis| format!("{:.2} µs", millis * 1e3)).unwrap_or_default(),
                ratio(|sample| Some(sample.cpu_per_cycle?.as_secs_f64())),
                allocations.map(|count| format!("{count:.1}")).unwrap_or_default(),
                cpu.map(|micros| format!("{micros:.1} µs")).unwrap_or_default(),
                wait.or(cycle).unwrap_or_default(),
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
