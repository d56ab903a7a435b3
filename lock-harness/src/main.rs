//! Runs lock workers under a seeded schedule of faults, and checks what they recorded.

mod campaign;
mod check;
mod clock;
mod connect;
mod crew;
mod deployment;
mod fenced;
mod goal;
mod history;
mod inject;
mod journal;
mod keys;
mod kind;
mod leases;
mod options;
mod orders;
mod report;
mod retry;
mod run;
mod run_queue;
mod schedule;
mod scoreboard;
mod shape;
mod worker;

use std::process::ExitCode;

use clap::Parser;

use crate::campaign::Outcome;
use crate::options::Options;

fn main() -> ExitCode {
    let outcome = match std::env::var(orders::ORDERS) {
        Ok(orders) => campaign::block_on(worker::work(&orders)).map(|()| Outcome::Passed),
        Err(_) => campaign::conduct(&Options::parse()),
    };
    outcome
        .unwrap_or_else(|error| {
            eprintln!("error: {error:#}");
            Outcome::Unfinished
        })
        .into()
}
