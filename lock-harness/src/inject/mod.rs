//! Carries out one episode, waits for work to resume, and puts everything right again.

mod group;
mod link;
mod members;
mod phases;
mod promotion;
mod target;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::sleep;

use self::target::Target;
use crate::clock::Time;
use crate::crew::Crew;
use crate::deployment::Deployment;
use crate::history::Fault;
use crate::kind::Kind;
use crate::schedule::{Episode, Step, may_lose_data};
use crate::shape::Shape;

/// Adds the faults to the history, also if they go wrong, and says whether work resumed.
pub(crate) async fn inject(
    episode: &Episode,
    deployment: &Deployment,
    crew: &mut Crew<'_>,
) -> Result<bool> {
    let target = Target::find(episode, deployment).await?;
    for &step in &episode.steps {
        phases::prepare(step, &target).await?;
    }
    let mut faults = announce(episode, deployment.shape, crew);
    let outcome = carry_out(episode, &target, crew, &mut faults).await;
    let ended = Time::now();
    crew.history.faults.extend(faults.into_iter().map(|fault| Fault { ended, ..fault }));
    outcome
}

/// The record of each fault, as far as it is known beforehand.
fn announce(episode: &Episode, shape: Shape, crew: &Crew<'_>) -> Vec<Fault> {
    let kinds: Vec<Kind> = episode.steps.iter().map(|step| step.kind).collect();
    let split = episode.steps.iter().find(|step| step.kind == Kind::SplitGroup);
    let now = Time::now();
    let fault = |&Step { kind, seat, offset, .. }: &Step| Fault {
        kind,
        beside: kinds.iter().copied().find(|&other| other != kind),
        victim: (kind.hits_worker() || (kind.hits_link() && !shape.is_group()))
            .then(|| crew.worker(seat)),
        stranded: split.filter(|_| shape == Shape::Sentinel).map(|step| step.seat),
        began: now + offset,
        struck: Time::NEVER,
        due: now,
        ended: Time::NEVER,
        may_forget: may_lose_data(&kinds, shape),
        may_block_all: shape == Shape::Sqlite && kind == Kind::FreezeWorker,
    };
    episode.steps.iter().map(fault).collect()
}

async fn carry_out(
    episode: &Episode,
    target: &Target<'_>,
    crew: &mut Crew<'_>,
    faults: &mut [Fault],
) -> Result<bool> {
    let (deployment, steps) = (target.deployment, &episode.steps);
    // Beside another fault, work may be unable to go on without the replica or the sentinels.
    let ends_early = |step: &Step| {
        steps.len() > 1 && (step.kind.hits_replica() || step.kind == Kind::StopSentinels)
    };
    let shared = Mutex::new(&mut *crew);
    let strikes = steps.iter().zip(&mut *faults).map(async |(&step, fault)| {
        sleep(step.offset).await;
        fault.struck = phases::strike(step, target, &shared).await?;
        if ends_early(&step) {
            sleep(fault.began + phases::outage(step) - Time::now()).await;
            phases::repair(step, target).await?;
        }
        Ok(())
    });
    // Each runs to its end even if the other fails, or a worker could stay frozen.
    join_all(strikes).await.into_iter().collect::<Result<()>>()?;

    let due = Time::now();
    faults.iter_mut().for_each(|fault| fault.due = due);
    let mut resumed = crew.await_progress(due, faults[0].stranded).await?;
    let mut repaired = false;
    for &step in steps.iter().filter(|step| !ends_early(step)) {
        repaired |= phases::repair(step, target).await?;
    }
    deployment.settle().await?;

    // Sentinel does not stop a live primary before it promotes a replica, so the other replica can
    // still confirm writes that the new primary never sees.
    if deployment.shape == Shape::Sentinel
        && !steps.iter().any(|step| step.kind.takes_primary_away())
        && target.has_new_primary().await?
    {
        faults.iter_mut().for_each(|fault| fault.may_forget = true);
    }
    let elects = deployment.shape.is_group() || deployment.shape == Shape::Etcd;
    let shook_group = elects && faults.iter().any(|it| it.victim.is_none());
    if resumed && (repaired || shook_group) {
        // The repair is an event too, and the next fault must not meet its wake.
        let whole = Time::now();
        resumed = crew.await_progress(whole, None).await?;
        if !resumed {
            let surprise = format!("no progress after {} was over, {whole:?}", faults[0].label());
            crew.history.surprises.push(surprise);
        }
    }
    Ok(resumed)
}
