//! Tokens rise.
//!
//! A grant happens at some moment between the call and the entry, so two grants have a known order
//! if one body had entered before the other was asked for, or if either excludes the other.

use std::collections::HashMap;

use super::bodies::{Bodies, Hold};
use super::violation::{Rule, Violation};
use crate::history::Mode;

pub(super) fn check(holds: &[Hold<'_>], violations: &mut Vec<Violation>) {
    let mut seen = HashMap::new();
    // The hold with the highest token so far, after each entry.
    let mut highest: Vec<&Hold<'_>> = Vec::new();
    let mut last_exclusive = None;
    for hold in holds.iter().filter(|hold| hold.body.entry.within.is_none()) {
        let entry = hold.body.entry;
        let before_call = holds.partition_point(|other| other.body.entry.at < entry.asked);
        let excluded = match entry.mode {
            _ if hold.body.began_late() => None,
            Mode::Exclusive => highest.last().copied(),
            _ => last_exclusive,
        };
        let earlier =
            [seen.insert(hold.token, hold), highest[..before_call].last().copied(), excluded];
        let rival = earlier.into_iter().flatten().find(|other| other.token >= hold.token);
        if rival.is_some() || !(1..1 << 53).contains(&hold.token) {
            violations.push(Violation::new(Rule::Token, entry.at, rival.into_iter().chain([hold])));
        }
        highest.push(highest.last().filter(|top| top.token > hold.token).unwrap_or(&hold));
        if entry.mode == Mode::Exclusive && !hold.body.began_late() {
            last_exclusive = Some(hold);
        }
    }
}

pub(super) fn check_reentries(bodies: &Bodies<'_>, violations: &mut Vec<Violation>) {
    for inner in bodies.values() {
        let Some(outer) = inner.entry.within.map(|id| bodies.get(&id)) else { continue };
        if outer.is_none_or(|outer| outer.entry.keys != inner.entry.keys) {
            let evidence = outer.into_iter().chain([inner]);
            violations.push(Violation::new(Rule::Token, inner.entry.at, evidence));
        }
    }
}
