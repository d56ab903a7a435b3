//! Prints a run's totals, and the evidence for each violation.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::check::{Verdict, Violation};
use crate::clock::Time;
use crate::history::{Fault, History};
use crate::kind::Kind;

/// One cause usually breaks a rule many times over.
const SHOWN_FOR_EACH_RULE: usize = 3;

pub(crate) fn print(history: &History, verdict: &Verdict) {
    let writes = || history.accesses.iter().filter(|access| access.request.write.is_some());
    println!("round trips: {:.0?}", history.round_trips);
    println!("grants: {}", history.grants());
    println!("terms as leader: {}", history.entries.iter().filter(|entry| entry.leads).count());
    println!("waits for a free key: {}", history.vacancies.len());
    println!("guarded updates: {}", writes().filter(|write| write.accepted).count());
    println!("late writes refused: {}", writes().filter(|write| !write.accepted).count());
    println!("leases lost: {}", verdict.lost);
    println!("leases lost to a starved machine: {}", verdict.lost_to_starvation);
    println!("leases ended by their terms: {}", verdict.served_out);
    println!("bodies frozen past their lease: {}", verdict.frozen);
    println!("bodies starved past their lease: {}", verdict.starved);
    println!("bodies that outlived a fault: {}", verdict.survivors);
    println!("faults: {}", history.faults.len());
    println!(
        "faults beside another: {}",
        history.faults.iter().filter(|fault| fault.beside.is_some()).count()
    );

    let mut kinds: BTreeMap<(bool, Kind), Vec<Duration>> = BTreeMap::new();
    for (fault, recovery) in history.faults.iter().zip(&verdict.recoveries) {
        let row = kinds.entry((fault.beside.is_some(), fault.kind)).or_default();
        row.push(recovery.unwrap_or(Duration::MAX));
    }
    for ((paired, kind), recoveries) in kinds {
        let longest = match recoveries.iter().max() {
            Some(&longest) if longest < Duration::MAX => format!("{:.2} s", longest.as_secs_f64()),
            _ => "never".to_owned(),
        };
        let company = if paired { "paired" } else { "alone" };
        println!("  {kind:<17} {company:<6} {:>4}, longest recovery {longest}", recoveries.len());
    }

    for broken in verdict.violations.chunk_by(|a, b| a.rule == b.rule) {
        println!("VIOLATION {:?}: {} in all", broken[0].rule, broken.len());
        print_causes(history, broken);
        broken.iter().take(SHOWN_FOR_EACH_RULE).for_each(|one| print_evidence(history, one));
    }
}

/// Counts violations by the faults that came last before them.
fn print_causes(history: &History, violations: &[Violation]) {
    let mut causes: BTreeMap<String, usize> = BTreeMap::new();
    for fault in violations.iter().filter_map(|violation| latest_fault(history, violation.at)) {
        *causes.entry(fault.label()).or_default() += 1;
    }
    causes.iter().for_each(|(label, count)| println!("  {count} after {label}"));
}

fn latest_fault(history: &History, at: Time) -> Option<&Fault> {
    history.faults.iter().rfind(|fault| fault.began <= at)
}

fn print_evidence(history: &History, Violation { at, evidence, .. }: &Violation) {
    println!("  at {at:?}");
    evidence.iter().for_each(|line| println!("    {line}"));
    if let Some(fault) = latest_fault(history, *at) {
        println!("    the latest fault: {fault:?}");
    }
    for stall in history.stalls.iter().filter(|stall| (stall.from..=stall.to).contains(at)) {
        println!("    meanwhile: {stall:?}");
    }
}
