use lock_core::backend::monitor::{LocalClocks, Monitor, Reading, Server, Step, StoreTime};

use super::*;
use crate::safety::{Arbiter, Safety};

/// `(connected, online, responsive)`, vouched for and under the usual graces.
fn attached((connected, online, responsive): (usize, usize, usize)) -> Replicas {
    let attached = Attached { connected, online, responsive };
    Replicas { attached, vouched: true, graced: true, ..Replicas::default() }
}

#[test]
fn the_quorum_follows_what_is_known_of_the_replicas() {
    let long = WAIT_FOR_SILENT;
    let [none, one, two] = [0, 1, 2].map(|count| attached((count, count, count)));
    for (case, replicas, min_replicas, (grant, renewal, all)) in [
        ("a lone server", none, None, (0, 0, 0)),
        ("a lone server needs no word", Replicas { vouched: false, ..none }, None, (0, 0, 0)),
        ("a pair", one, None, (1, 0, 1)),
        ("a majority of three", two, None, (1, 0, 2)),
        ("a majority of six", attached((5, 5, 5)), None, (3, 0, 5)),
        ("no word", Replicas { vouched: false, ..two }, None, (2, 2, 2)),
        ("no grace", Replicas { graced: false, ..two }, None, (1, 1, 2)),
        ("detached", Replicas { remembered: 1, ..none }, None, (0, 0, 1)),
        ("detached, no word", Replicas { remembered: 1, vouched: false, ..none }, None, (1, 1, 1)),
        ("cut off", Replicas { listed: 1, ..none }, None, (1, 0, 1)),
        ("cut off for long", Replicas { listed: 1, short_for: long, ..none }, None, (0, 0, 1)),
        ("silent", attached((1, 1, 0)), None, (1, 0, 1)),
        ("silent for long", Replicas { short_for: long, ..attached((1, 1, 0)) }, None, (0, 0, 1)),
        ("syncing", Replicas { listed: 1, ..attached((1, 0, 0)) }, None, (0, 0, 1)),
        ("a fixed number", none, Some(1), (1, 1, 1)),
        ("a fixed number, no word", Replicas { vouched: false, ..two }, Some(1), (2, 2, 2)),
        ("switched off", Replicas { vouched: false, ..two }, Some(0), (0, 0, 0)),
    ] {
        assert_eq!(Quorum::of(replicas, min_replicas), Quorum { grant, renewal, all }, "{case}");
    }
}

fn incarnation() -> Incarnation {
    let safety = Safety { restart_grace: Duration::ZERO, ..Safety::default() };
    let mut monitor = Monitor::new(safety.periods(Arbiter::Address));
    let time = StoreTime { micros: 0, sent: Duration::ZERO, received: Duration::ZERO };
    let mut observe = |marker| {
        let reading = Reading { marker, time, connected: Duration::ZERO };
        monitor.observe(&reading, &Server::default(), LocalClocks::read()).0
    };
    let Step::Write(marker) = observe(None) else { panic!("no marker was written") };
    observe(Some(marker.as_bytes()));
    monitor.admission(Duration::ZERO).unwrap()
}

#[test]
fn an_answer_counts_only_with_the_evidence_that_it_needs() {
    use Action::{Acquire, Release, Renew};
    use Answer::{Busy, Done, NotHeld};

    let (granted, current) = (Answer::Granted { fence: 1 }, incarnation());
    let with = |confirmed| Evidence {
        server: "redis",
        asked_under: Some(current),
        admission: Ok(current),
        deposed: None,
        quorum: Quorum { grant: 1, renewal: 0, all: 2 },
        vouched: true,
        confirmed,
    };
    let error = || BackendError::unavailable("no");
    let closed = || Evidence { admission: Err(error()), ..with(2) };
    let deposed = || Evidence { deposed: Some(error().into()), ..with(2) };
    let unvouched = Quorum { grant: 2, renewal: 2, all: 2 };
    for (action, answer, evidence, expected) in [
        (Acquire, &granted, with(2), "Replicated"),
        (Acquire, &granted, with(1), "Provisional"),
        (Acquire, &granted, with(0), "Void FindPrimary"),
        (Acquire, &Busy, with(1), "Stands"),
        (Acquire, &Busy, with(0), "Void FindPrimary"),
        (Acquire, &granted, closed(), "Void None"),
        (Acquire, &granted, Evidence { asked_under: None, ..with(2) }, "Void None"),
        (Acquire, &granted, Evidence { asked_under: Some(incarnation()), ..with(2) }, "Void None"),
        (Acquire, &granted, deposed(), "Void FindPrimary"),
        (Renew, &Done, closed(), "Replicated"),
        (Renew, &Done, with(0), "Provisional"),
        (Renew, &Done, Evidence { quorum: unvouched, vouched: false, ..with(1) }, "Void Consult"),
        (Renew, &NotHeld, Evidence { quorum: unvouched, ..with(0) }, "Stands"),
        (Renew, &NotHeld, deposed(), "Void FindPrimary"),
        (Release, &Done, deposed(), "Stands"),
    ] {
        let found = match verdict(action, answer, &evidence) {
            Verdict::Void(failure) => {
                assert!(failure.error.may_have_applied(), "the script ran");
                format!("Void {:?}", failure.remedy)
            }
            other => format!("{other:?}"),
        };
        assert_eq!(found, expected, "{action:?} {answer:?}");
    }
}
