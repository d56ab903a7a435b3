//! Runs lock workers under a seeded schedule of faults, and checks what they recorded.

mod check;
mod clock;
mod crew;
mod deployment;
mod fenced;
mod history;
mod inject;
mod journal;
mod keys;
mod options;
mod report;
mod run;
mod schedule;
mod worker;

use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

use crate::options::Options;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match std::env::var(worker::ORDERS) {
        Ok(orders) => worker::work(&orders).await.map(|()| true),
        Err(_) => {
            let options = Options::parse();
            let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
            run::run(&options, seed).await.with_context(|| format!("seed {seed} did not finish"))
        }
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
