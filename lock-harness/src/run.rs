//! One run, from starting the servers to the verdict.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::clock::Time;
use crate::crew::Crew;
use crate::deployment::Deployment;
use crate::inject::inject;
use crate::options::Options;
use crate::schedule::{self, Kind};
use crate::{check, journal, report};

/// Work with no fault at the start, so that faults meet long holds, and at the end, where no
/// fault can excuse what is left behind.
const CALM: Duration = Duration::from_secs(1);

/// Says whether the run was free of violations.
pub(crate) async fn run(options: &Options, seed: u64) -> Result<bool> {
    let shape = options.deployment;
    let mut kinds = options.only.clone();
    if kinds.is_empty() {
        kinds.extend(Kind::value_variants().iter().filter(|kind| kind.suits(shape)));
    }
    for kind in &kinds {
        ensure!(kind.suits(shape), "{kind} does not suit {shape:?}");
    }
    let endless = options.duration.map(|_| usize::MAX);
    let faults = options.faults.or(endless).unwrap_or(kinds.len());

    let servers = Deployment::start(shape, options.workers).await?;
    println!("seed {seed}: {shape:?} on {}", servers.version().await?);
    let directory = tempfile::Builder::new().prefix("lock-harness-").tempdir()?;
    let mut crew = Crew::start(options, &servers, directory.path(), seed)?;
    ensure!(crew.await_progress(Time::now()).await?, "the workers did not get going");
    tokio::time::sleep(CALM).await;

    let end = options.duration.map_or(Time::NEVER, |duration| Time::now() + duration);
    // What was recorded is checked even if the servers could not be put right.
    let mut mishap = Ok(());
    for step in schedule::steps(seed, kinds, options.workers).take(faults) {
        tokio::time::sleep(step.after).await;
        match inject(step, &servers, &mut crew).await {
            Ok(resumed) if resumed && Time::now() < end => continue,
            outcome => mishap = outcome.map(drop).with_context(|| format!("{step:?}")),
        }
        break;
    }
    tokio::time::sleep(CALM).await;
    let mut history = crew.stop().await?;
    if mishap.is_ok() {
        mishap = servers.leftovers().await.map(|leftovers| history.leftovers = leftovers);
    }

    let verdict = check::check(&history);
    report::print(&history, &verdict);
    if verdict.violations.is_empty() {
        mishap?;
        println!("PASSED with seed {seed}");
        return Ok(true);
    }
    let kept = directory.keep();
    std::fs::write(kept.join("faults.json"), journal::line(&history.faults)?)?;
    std::fs::write(kept.join("fenced.json"), journal::line(&history.accesses)?)?;
    println!("FAILED with seed {seed}; the records are in {}", kept.display());
    mishap.map(|()| false)
}
