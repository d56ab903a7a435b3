//! One deployment's run, from starting the servers to the verdict.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::check::Resumption;
use crate::clock::Time;
use crate::crew::Crew;
use crate::deployment::{Deployment, leftovers, probed};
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
    let deployment = Deployment::start(shape, options.workers, options.round_trip, seed).await?;
    println!("seed {seed}: {shape} on {}", deployment.version().await?);
    let directory = tempfile::Builder::new().prefix("lock-harness-").tempdir()?;
    let crew = Crew::start(options, &deployment, directory.path(), seed)?;
    let work = work_under_faults(crew, &deployment, schedule, seed, |history, elapsed, rounds| {
        post(history);
        options.goal().is_met(board.sum(), elapsed, rounds)
    });
    let (outcome, lags) = probed(&deployment, work).await;
    let (mut history, mut mishap) = outcome?;
    history.lags.extend(lags);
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
    std::fs::write(kept.join("lags.json"), journal::line(&history.lags)?)?;
    std::fs::write(kept.join("fenced.json"), journal::line(&history.accesses)?)?;
    if let Err(error) = mishap {
        println!("the run was also cut short: {error:#}");
    }
    println!("FAILED with seed {seed}; the records are in {}", kept.display());
    Ok(false)
}

/// Also gives any mishap, since what was recorded is checked even if the servers could not be put
/// right. `is_enough` is given the time and the rounds of faults so far.
async fn work_under_faults(
    mut crew: Crew<'_>,
    deployment: &Deployment,
    schedule: &Schedule,
    seed: u64,
    is_enough: impl Fn(&History, Duration, usize) -> bool,
) -> Result<(History, Result<()>)> {
    let launched = Time::now();
    if !crew.await_progress(launched, None).await? {
        let mut resumption = Resumption::new(crew.history.seats, None, launched);
        crew.history.entries.iter().for_each(|entry| resumption.see(entry));
        let distances = &crew.history.round_trips;
        bail!("the workers, {distances:.0?} away, did not get going: {resumption}");
    }
    tokio::time::sleep(CALM).await;

    let (started, mut mishap) = (Time::now(), Ok(()));
    for (dealt, episode) in schedule.episodes(seed).enumerate() {
        if is_enough(&crew.history, Time::now() - started, dealt / schedule.kinds.len()) {
            break;
        }
        tokio::time::sleep(episode.after).await;
        match inject(&episode, deployment, &mut crew).await {
            Ok(true) => continue,
            outcome => mishap = outcome.map(drop).with_context(|| format!("{episode:?}")),
        }
        break;
    }
    tokio::time::sleep(CALM).await;
    Ok((crew.stop().await?, mishap))
}
