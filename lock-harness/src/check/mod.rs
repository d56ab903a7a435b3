//! Judges a history. Pure: no clock, no I/O.

mod bodies;
mod exclusion;
mod losses;
mod progress;
mod terms;
#[cfg(test)]
mod tests;
mod tokens;
mod updates;
mod vacancies;
mod violation;

use std::time::Duration;

pub(crate) use progress::{Resumption, recovery_limit};
pub(crate) use violation::Violation;

use self::bodies::{Body, Excuse};
use self::violation::Rule;
use crate::clock::Time;
use crate::history::{History, Leftover, Loss};
use crate::kind::Kind;

pub(crate) struct Verdict {
    /// By rule, then by time.
    pub(crate) violations: Vec<Violation>,
    /// For each fault, how long work took to resume.
    pub(crate) recoveries: Vec<Option<Duration>>,
    /// Leases that ended early, and those that `max_hold` or a fixed length ended.
    pub(crate) lost: usize,
    pub(crate) served_out: usize,
    /// Losses that would be needless on a machine with time to spare.
    pub(crate) lost_to_starvation: usize,
    pub(crate) frozen: usize,
    pub(crate) starved: usize,
    /// Bodies that began before a fault, and still had their lock when it was over.
    pub(crate) survivors: usize,
}

pub(crate) fn check(history: &History) -> Verdict {
    let bodies = bodies::assemble(history);
    let mut violations = Vec::new();
    for holds in bodies::by_key(&bodies) {
        exclusion::check(&holds, &mut violations);
        tokens::check(&holds, &mut violations);
        terms::check_min_hold(&holds, history, &mut violations);
    }
    bodies.values().for_each(|body| terms::check_limit(body, &mut violations));
    vacancies::check(history, &bodies, &mut violations);
    tokens::check_reentries(&bodies, &mut violations);
    updates::check(&history.accesses, &bodies, &mut violations);
    let lost_to_starvation = losses::check(history, &bodies, &mut violations);
    let recoveries = progress::check(history, &mut violations);

    for body in bodies.values().filter(|body| was_forgotten(body, history)) {
        violations.push(Violation::new(Rule::Forgotten, body.until, [body]));
    }
    // A fault may strand a lock until its lease runs out. Nothing else may.
    let calm_since = history.faults.last().map_or(Time::default(), |fault| fault.ended);
    for leftover in &history.leftovers {
        let since = leftover.since.unwrap_or(Time::NEVER);
        if since > calm_since && !is_bequest(leftover, history) {
            violations.push(Violation::new(Rule::Leftover, since, [leftover]));
        }
    }
    let surprise = |error| Violation::new(Rule::Surprise, Time::default(), [error]);
    violations.extend(history.surprises.iter().map(surprise));
    violations.sort_by_key(|violation| (violation.rule, violation.at));

    let excused = |why| {
        bodies.values().filter(|body| body.excuse == Some(why) && !terms::served_out(body)).count()
    };
    let ended = history.exits.iter().filter(|exit| exit.loss.is_some()).count();
    let served_out = bodies.values().filter(|body| terms::served_out(body)).count();
    Verdict {
        violations,
        lost: ended - served_out,
        served_out,
        lost_to_starvation,
        recoveries,
        frozen: excused(Excuse::Frozen),
        starved: excused(Excuse::Starved),
        survivors: bodies.values().filter(|body| survived(body, history)).count(),
    }
}

/// A killed worker's place may be handed the key well after work has resumed.
fn is_bequest(leftover: &Leftover, history: &History) -> bool {
    let kills = history.faults.iter().filter(|fault| fault.kind == Kind::KillWorker);
    let mut dead = kills.filter_map(|kill| kill.victim);
    leftover.since.is_some() && dead.any(|worker| leftover.label == Some(worker.label()))
}

fn was_forgotten(body: &Body<'_>, history: &History) -> bool {
    body.exit.is_some_and(|exit| exit.loss == Some(Loss::Gone))
        && !history.faults.iter().any(|fault| {
            // A primary that is cut off from its replicas renews a lease that runs out on them.
            let ran_out = fault.kind == Kind::IsolatePrimary
                && fault.began + body.entry.terms.ttl / 2 <= body.until;
            (fault.may_forget || ran_out)
                && fault.began <= body.until
                && body.entry.asked <= fault.ended
        })
}

fn survived(body: &Body<'_>, history: &History) -> bool {
    let next = history.faults.partition_point(|fault| fault.began < body.entry.at);
    body.exit.is_some_and(|exit| exit.loss.is_none())
        && history.faults.get(next).is_some_and(|fault| fault.ended < body.until)
}
