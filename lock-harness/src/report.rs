//! Prints a run's totals, and the evidence for each violation.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::check::{Verdict, Violation};
use crate::history::History;
use crate::schedule::Kind;

/// One cause usually breaks a rule many times over.
const SHOWN_FOR_EACH_RULE: usize = 3;

pub(crate) fn print(history: &History, verdict: &Verdict) {
    let grants = history.entries.iter().filter(|entry| entry.within.is_none());
    let writes = || history.accesses.iter().filter(|access| access.request.write.is_some());
    println!("grants: {}", grants.count());
    println!("guarded updates: {}", writes().filter(|write| write.accepted).count());
    println!("late writes refused: {}", writes().filter(|write| !write.accepted).count());
    println!("leases lost: {}", history.exits.iter().filter(|exit| exit.loss.is_some()).count());
    println!("bodies frozen past their lease: {}", verdict.frozen);
    println!("bodies starved past their lease: {}", verdict.starved);
    println!("bodies that outlived a fault: {}", verdict.survivors);
    println!("faults: {}", history.faults.len());

    let mut kinds: BTreeMap<Kind, Vec<Duration>> = BTreeMap::new();
    for (fault, recovery) in history.faults.iter().zip(&verdict.recoveries) {
        kinds.entry(fault.kind).or_default().push(recovery.unwrap_or(Duration::MAX));
    }
    for (kind, recoveries) in kinds {
        let longest = match recoveries.iter().max() {
            Some(&longest) if longest < Duration::MAX => format!("{:.2} s", longest.as_secs_f64()),
            _ => "never".to_owned(),
        };
        println!("  {kind:<16} {:>4}, longest recovery {longest}", recoveries.len());
    }

    for broken in verdict.violations.chunk_by(|a, b| a.rule == b.rule) {
        println!("VIOLATION {:?}: {} in all", broken[0].rule, broken.len());
        broken.iter().take(SHOWN_FOR_EACH_RULE).for_each(|one| print_evidence(history, one));
    }
}

fn print_evidence(history: &History, Violation { at, evidence, .. }: &Violation) {
    println!("  at {at:?}");
    evidence.iter().for_each(|line| println!("    {line}"));
    if let Some(fault) = history.faults.iter().rfind(|fault| fault.began <= *at) {
        println!("    the latest fault: {fault:?}");
    }
    for stall in history.stalls.iter().filter(|stall| (stall.from..=stall.to).contains(at)) {
        println!("    meanwhile: {stall:?}");
    }
}
