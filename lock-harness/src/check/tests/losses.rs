//! What does and does not explain a lease that ran out.

use super::*;
use crate::history::Lag;

const NEEDLESS: [Rule; 1] = [Rule::NeedlessLoss];

/// Body 0 has run since 1,000, and its lease of a second ran out at 6,000.
fn expiry(round_trip: u64) -> History {
    let mut history = of(&[(Exclusive, 1, 1000, 6000)]);
    history.round_trips = vec![Duration::from_millis(round_trip)];
    history.entry(0).terms.ttl = Duration::from_secs(1);
    (history.exits[0].loss, history.exits[0].deadline) = (Some(Loss::Expired), ms(6000));
    history
}

#[test]
fn distance_alone_explains_no_loss() {
    for round_trip in [0, 150, 400] {
        assert_eq!(expiry(round_trip).broken(), NEEDLESS);
    }
}

#[test]
fn a_fault_and_its_wake_must_cover_a_good_part_of_the_last_lease() {
    for (round_trip, from, to, needless) in [
        (0, 5300, 5600, false),
        (0, 5700, 9000, false),
        (0, 5800, 9000, true),
        (0, 2000, 4900, true),
        (150, 2000, 4900, false),
        (150, 2000, 4200, true),
        (150, 6000, 9000, true),
    ] {
        let mut history = expiry(round_trip);
        history.fault(Kind::CutLink, 0, from, to);
        assert_eq!(history.broken(), NEEDLESS[..usize::from(needless)], "{from}..{to}");
    }
}

#[test]
fn a_fault_must_be_able_to_reach_the_worker_or_its_store() {
    for (kind, seat, needless) in [
        (Kind::FreezeWorker, Some(0), false),
        (Kind::FreezeWorker, Some(1), true),
        (Kind::SilenceLink, Some(1), true),
        (Kind::SilenceLink, None, false),
        (Kind::KillDatabase, None, false),
        (Kind::KillWorker, Some(0), true),
        (Kind::FlushScripts, None, true),
    ] {
        let mut history = expiry(0);
        history.fault(kind, 0, 5000, 6000);
        history.faults[0].victim = seat.map(|seat| Worker { seat, id: 9 });
        assert_eq!(history.broken(), NEEDLESS[..usize::from(needless)], "{kind} {seat:?}");
    }
}

#[test]
fn starvation_counts_once_and_only_for_those_whom_it_held_up() {
    for (round_trip, lags, needless) in [
        (0, &[(None, 5300, 5600)][..], false),
        (0, &[(Some(0), 5300, 5600)], false),
        (0, &[(Some(1), 5300, 5600)], true),
        (0, &[(None, 4000, 5100)], true),
        (0, &[(None, 5300, 5450), (Some(0), 5600, 5750)], false),
        (0, &[(None, 5300, 5450), (Some(0), 5300, 5450)], true),
        (150, &[(None, 5300, 5450)], false),
        (150, &[(None, 5300, 5350)], true),
    ] {
        let mut history = expiry(round_trip);
        for &(id, from, to) in lags {
            history.lags.push(Lag { worker: id.map(worker), from: ms(from), to: ms(to) });
        }
        assert_eq!(history.broken(), NEEDLESS[..usize::from(needless)], "{lags:?}");
        assert_eq!(check(&history).lost_to_starvation, usize::from(!needless));
    }
}

#[test]
fn a_fixed_lease_is_judged_only_if_it_ends_early() {
    for (end, needless) in [(890, false), (500, true)] {
        let mut history = of(&[(Exclusive, 1, 0, end)]);
        history.entry(0).terms = Terms { renew: false, ..Terms::renewed(Duration::from_secs(1)) };
        history.exits[0].loss = Some(Loss::Expired);
        assert_eq!(history.broken(), NEEDLESS[..usize::from(needless)]);
    }
}

#[test]
fn short_waits_explain_no_loss_however_many_they_are() {
    for (length, needless) in [(25, true), (30, false)] {
        let mut history = expiry(0);
        let lag = |from| Lag { worker: None, from: ms(from), to: ms(from + length) };
        history.lags.extend((5000..6000).step_by(40).map(lag));
        assert_eq!(history.broken(), NEEDLESS[..usize::from(needless)]);
    }
}
