//! One deployment's run, from starting the servers to the verdict.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::clock::Time;
use crate::crew::Crew;
use crate::deployment::{Deployment, leftovers};
use crate::goal::Totals;
use crate::history::History;
use crate::inject::inject;
use crate::options::Options;
use crate::schedule::Schedule;
use crate::scoreboard::Scoreboard;
use crate::{check, journal, report};

/// Work with no fault at the start, so that faults meet long holds, and at the end, where no
/// fault can excuse what is left behind.
const CALM: Duration = Duration::from_secs(1);

/// Says whether the run was free of violations. It posts its totals in row `index` of `board`.
pub(crate) async fn run(
    options: &Options,
    schedule: &Schedule,
    seed: u64,
    board: &Scoreboard,
    index: usize,
) -> Result<bool> {
    let post = |history: &History| {
        board.post(index, Totals { grants: history.grants(), faults: history.faults.len() });
    };
    let shape = schedule.shape;
    let deployment = Deployment::start(shape, options.workers).await?;
    println!("seed {seed}: {shape} on {}", deployment.version().await?);
    let directory = tempfile::Builder::new().prefix("lock-harness-").tempdir()?;
    let mut crew = Crew::start(options, &deployment, directory.path(), seed)?;
    ensure!(crew.await_progress(Time::now(), None).await?, "the workers did not get going");
    tokio::time::sleep(CALM).await;

    let started = Time::now();
    // What was recorded is checked even if the servers could not be put right.
    let mut mishap = Ok(());
    for (dealt, episode) in schedule.episodes(seed).enumerate() {
        post(&crew.history);
        if options.goal().is_met(board.sum(), Time::now() - started, dealt / schedule.kinds.len()) {
            break;
        }
        tokio::time::sleep(episode.after).await;
        match inject(&episode, &deployment, &mut crew).await {
            Ok(true) => continue,
            outcome => mishap = outcome.map(drop).with_context(|| format!("{episode:?}")),
        }
        break;
    }
    tokio::time::sleep(CALM).await;
    let mut history = crew.stop().await?;
    post(&history);
    if mishap.is_ok() {
        mishap = leftovers(&deployment).await.map(|leftovers| history.leftovers = leftovers);
    }
    drop(deployment);

    let verdict = check::check(&history);
    // Keeps the reports of other deployments from mixing with this one.
    let _turn = std::io::stdout().lock();
    println!("\ndeployment: {shape}");
    report::print(&history, &verdict);
    if verdict.violations.is_empty() {
        mishap?;
        println!("PASSED with seed {seed}");
        return Ok(true);
    }
    let kept = directory.keep();
    std::fs::write(kept.join("faults.json"), journal::line(&history.faults)?)?;
    std::fs::write(kept.join("fenced.json"), journal::line(&history.accesses)?)?;
    if let Err(error) = mishap {
        println!("the run was also cut short: {error:#}");
    }
    println!("FAILED with seed {seed}; the records are in {}", kept.display());
    Ok(false)
}
