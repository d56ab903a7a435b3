//! `min_hold`, `max_hold` and a fixed lease do what they say.
//!
//! Each counts from some moment between the call and the entry, so each rule takes the end of that
//! span which favours the library.

use super::bodies::{Body, Hold};
use super::violation::{Rule, Violation};
use crate::history::{History, Loss};

/// Workers give `min_hold` and `once_per` only to exclusive calls, so the next entry is the one to judge.
pub(super) fn check_min_hold(
    holds: &[Hold<'_>],
    history: &History,
    violations: &mut Vec<Violation>,
) {
    for pair in holds.windows(2) {
        let (first, next) = (pair[0].body.entry, pair[1].body.entry);
        let kept_until = first.asked + first.terms.min_hold.unwrap_or_default();
        if first.terms.period.is_some_and(|period| next.terms.period == Some(period))
            && !history.may_forget_between(first.asked, next.at)
        {
            violations.push(Violation::new(Rule::OncePer, next.at, pair));
        }
        // One that began late was granted before the first.
        if next.at < kept_until
            && !pair[1].body.began_late()
            && !history.may_forget_between(first.asked, next.at)
        {
            violations.push(Violation::new(Rule::MinHold, next.at, pair));
        }
    }
}

pub(super) fn check_limit(body: &Body<'_>, violations: &mut Vec<Violation>) {
    let (entry, Some(exit)) = (body.entry, body.exit) else { return };
    let terms = entry.terms;
    let mut limits = terms.max_hold.into_iter().chain((!terms.renew).then_some(terms.ttl));
    let too_long = limits.any(|limit| exit.deadline > entry.at + limit);
    let too_short = exit.loss == Some(Loss::MaxHold)
        && terms.max_hold.is_none_or(|limit| exit.at < entry.asked + limit);
    if too_long || too_short {
        violations.push(Violation::new(Rule::HoldLimit, exit.at, [body]));
    }
}

/// Whether it was stopped by its own `max_hold`, or by the end of a fixed lease less the margin.
pub(super) fn served_out(body: &Body<'_>) -> bool {
    let (entry, Some(exit)) = (body.entry, body.exit) else { return false };
    let fixed_end = entry.asked + entry.terms.ttl.mul_f64(0.85);
    exit.loss == Some(Loss::MaxHold)
        || (exit.loss == Some(Loss::Expired) && !entry.terms.renew && exit.at >= fixed_end)
}
