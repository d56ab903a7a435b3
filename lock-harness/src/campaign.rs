//! Runs the chosen deployments side by side, towards one goal.

use std::process::ExitCode;
use std::thread;

use anyhow::{Result, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::options::Options;
use crate::run::run;
use crate::scoreboard::Scoreboard;

/// In rising order of weight: a violation matters more than another run's mishap.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Passed,
    Unfinished,
    Violated,
}

impl From<Outcome> for ExitCode {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Passed => Self::SUCCESS,
            Outcome::Violated => Self::FAILURE,
            Outcome::Unfinished => Self::from(2),
        }
    }
}

pub(crate) fn conduct(options: &Options) -> Result<Outcome> {
    let schedules = options.schedules()?;
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    allow_more_sockets();
    let board = &Scoreboard::new(schedules.len());
    // Threads, since killing a server or checking a history blocks, and faults are timed.
    let outcomes: Vec<Outcome> = thread::scope(|scope| {
        let start = |(index, schedule)| {
            scope.spawn(move || block_on(run(options, schedule, seed, board, index)))
        };
        let runs: Vec<_> = schedules.iter().enumerate().map(start).collect();
        let finished =
            runs.into_iter().map(|run| run.join().unwrap_or(Err(anyhow!("it panicked"))));
        let judged = finished.zip(&schedules).map(|(result, schedule)| match result {
            Ok(true) => Outcome::Passed,
            Ok(false) => Outcome::Violated,
            Err(error) => {
                eprintln!("error: seed {seed} did not finish on {}: {error:#}", schedule.shape);
                Outcome::Unfinished
            }
        });
        judged.collect()
    });
    if outcomes.len() > 1 {
        let passed = outcomes.iter().filter(|&&outcome| outcome == Outcome::Passed).count();
        println!("grants in all: {}", board.sum().grants);
        println!("faults in all: {}", board.sum().faults);
        println!("deployments that passed: {passed} of {}", outcomes.len());
    }
    Ok(outcomes.into_iter().max().unwrap_or(Outcome::Passed))
}

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Every link between two nodes is two sockets of this process. A refusal may still leave enough.
fn allow_more_sockets() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
