//! No conflicting bodies overlap.

use super::bodies::Hold;
use super::violation::{Rule, Violation};
use crate::history::Mode;

pub(super) fn check(holds: &[Hold<'_>], violations: &mut Vec<Violation>) {
    let mut inside: Vec<&Hold<'_>> = Vec::new();
    for hold in holds.iter().filter(|hold| !hold.body.began_late()) {
        let entry = hold.body.entry;
        inside.retain(|earlier| earlier.body.until > entry.at);
        inside.push(hold);
        let room = match entry.mode {
            Mode::Exclusive => 1,
            Mode::Shared => usize::MAX,
            Mode::Permits(permits) => permits as usize,
        };
        if inside.len() > room || inside.iter().any(|other| other.body.entry.mode != entry.mode) {
            violations.push(Violation::new(Rule::Overlap, entry.at, &inside));
        }
    }
}
