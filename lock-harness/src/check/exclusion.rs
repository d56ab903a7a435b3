//! No conflicting bodies overlap.

use std::mem::discriminant;

use super::bodies::Hold;
use super::violation::{Rule, Violation};
use crate::history::Mode;

pub(super) fn check(holds: &[Hold<'_>], violations: &mut Vec<Violation>) {
    let mut inside: Vec<&Hold<'_>> = Vec::new();
    for hold in holds.iter().filter(|hold| !hold.body.began_late()) {
        let entry = hold.body.entry;
        inside.retain(|earlier| earlier.body.until > entry.at);
        inside.push(hold);
        let room = |hold: &&Hold<'_>| match hold.body.entry.mode {
            Mode::Exclusive => 1,
            Mode::Shared => usize::MAX,
            Mode::Permits(permits) => permits as usize,
        };
        // Any of them may have been granted last, under its own number of permits.
        let is_crowded = inside.iter().map(room).all(|room| inside.len() > room);
        let differs =
            |other: &&Hold<'_>| discriminant(&other.body.entry.mode) != discriminant(&entry.mode);
        if is_crowded || inside.iter().any(differs) {
            violations.push(Violation::new(Rule::Overlap, entry.at, &inside));
        }
    }
}
