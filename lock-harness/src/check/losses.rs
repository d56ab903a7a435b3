//! A lease runs out only if something was in the way of its renewal.

use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use super::bodies::{Bodies, Body};
use super::terms;
use super::violation::{Rule, Violation};
use crate::clock::Time;
use crate::history::{Fault, History, Loss, Worker};
use crate::kind::Kind;
use crate::leases::SHORT_TTL;

/// What it takes to connect, log in and look at the server again.
const RECONNECTION_ROUND_TRIPS: u32 = 4;
/// What the shortest lease's renewal waits before it gives up a half-open connection.
const DETECTION: Duration = SHORT_TTL.checked_div(4).unwrap();
/// The server, and each way the watchdog, two threads of the proxy and perhaps a pooler.
const WAITS_IN_A_RENEWAL: u32 = 9;
/// A provisional lease is shorter than a long `ttl`, and the history does not show who had one.
const LONGEST_SURE_LEASE: Duration = Duration::from_secs(3);

/// Says how many losses only a starved machine explains.
pub(super) fn check(
    history: &History,
    bodies: &Bodies<'_>,
    violations: &mut Vec<Violation>,
) -> usize {
    let mut starved = 0;
    for body in bodies.values() {
        let Some(lease) = last_lease(body) else { continue };
        let worker = body.entry.worker;
        let round_trip = history.round_trips.get(worker.seat as usize).copied().unwrap_or_default();
        // No renewal is promised that takes over a quarter of the lease, and distance is part of it.
        let tolerated =
            (body.entry.terms.ttl.min(LONGEST_SURE_LEASE) / 4).saturating_sub(round_trip);

        let faults = history.faults.iter().filter_map(|it| hindrance(it, worker, round_trip));
        if covered(&lease, faults.clone()) > tolerated {
            continue;
        }
        let lags = history.lags.iter().filter(|lag| lag.worker.is_none_or(|it| it == worker));
        let lags = lags.map(|lag| lag.from..lag.to).filter(|lag| meets(lag, &lease));
        let worst = lags.clone().map(|lag| lag.end - lag.start).max().unwrap_or_default();
        // Short waits may fill a lease on a busy machine, but one renewal meets only a few.
        let at_most = covered(&lease, faults.clone()) + worst * WAITS_IN_A_RENEWAL;
        let hindered = covered(&lease, faults.chain(lags)).min(at_most);
        if hindered > tolerated {
            starved += 1;
            continue;
        }
        let summary =
            format_args!("hindered for {hindered:.0?} of {lease:?}, {round_trip:.0?} away");
        let evidence: [&dyn Debug; 2] = [&summary, body];
        violations.push(Violation::new(Rule::NeedlessLoss, lease.end, evidence));
    }
    starved
}

/// The time in which a renewal would have saved a body whose lease ran out. A re-entry shares its
/// holder's.
fn last_lease(body: &Body<'_>) -> Option<Range<Time>> {
    let (entry, exit) = (body.entry, body.exit?);
    let ran_out = exit.loss == Some(Loss::Expired) && !terms::served_out(body);
    let began = (exit.deadline.min(exit.at) - entry.terms.ttl).max(entry.asked);
    (ran_out && entry.within.is_none()).then_some(began..exit.at)
}

/// When a fault could keep `worker` from renewing, if ever.
fn hindrance(fault: &Fault, worker: Worker, round_trip: Duration) -> Option<Range<Time>> {
    let wake = DETECTION + round_trip * RECONNECTION_ROUND_TRIPS;
    let end = match (fault.kind, fault.victim) {
        (Kind::KillWorker | Kind::FlushScripts, _) => return None,
        // By seat, since a killed worker's successor gets its link.
        (_, Some(victim)) if victim.seat != worker.seat && !fault.may_block_all => return None,
        (_, Some(_)) => fault.struck,
        // A server may be out of use long after it was hit, as in an election.
        (_, None) => fault.ended,
    };
    Some(fault.began..end + wake)
}

fn meets(a: &Range<Time>, b: &Range<Time>) -> bool {
    a.start < b.end && b.start < a.end
}

/// How much of `lease` lies within at least one of `spans`.
fn covered(lease: &Range<Time>, spans: impl Iterator<Item = Range<Time>>) -> Duration {
    let mut spans: Vec<_> = spans.filter(|span| meets(span, lease)).collect();
    spans.sort_by_key(|span| span.start);
    let (mut total, mut reached) = (Duration::ZERO, lease.start);
    for span in spans {
        let end = span.end.min(lease.end);
        total += end - span.start.max(reached);
        reached = reached.max(end);
    }
    total
}
