//! Small histories, each with one thing wrong or one thing excused. Times are in milliseconds.

mod losses;
mod options;

use super::*;
use crate::history::Mode::{Exclusive, Permits, Shared};
use crate::history::{
    Access, BodyId, Entry, Exit, Fault, Leftover, Mode, Request, Stall, Terms, Worker,
};
use crate::keys;
use crate::kind::Kind;

const LEASE: u64 = 900;
const NONE: [Rule; 0] = [];

fn ms(millis: u64) -> Time {
    Time(millis * 1_000_000)
}

fn worker(id: BodyId) -> Worker {
    Worker { seat: 0, id }
}

/// Each body has a worker of its own. With no seats, progress is never owed.
impl History {
    fn body(&mut self, mode: Mode, token: u64, from: u64, to: u64) -> BodyId {
        let body = self.entries.len() as BodyId;
        let (keys, asked, at) = (vec![("k".to_owned(), token)], ms(from), ms(from));
        self.entries.push(Entry {
            body,
            worker: worker(body),
            terms: Terms::renewed(Duration::from_secs(15)),
            leads: false,
            mode,
            keys,
            within: None,
            asked,
            at,
        });
        self.exits.push(Exit { body, at: ms(to), deadline: ms(from + LEASE), loss: None });
        body
    }

    fn entry(&mut self, body: BodyId) -> &mut Entry {
        &mut self.entries[body as usize]
    }

    fn fault(&mut self, kind: Kind, body: BodyId, from: u64, to: u64) {
        let (began, struck, due, ended) = (ms(from), ms(to), ms(to), ms(to));
        let (victim, may_forget) = (Some(worker(body)), kind == Kind::RestartEmpty);
        let (beside, stranded) = (None, None);
        self.faults.push(Fault {
            kind,
            beside,
            victim,
            stranded,
            began,
            struck,
            due,
            ended,
            may_forget,
            may_block_all: false,
        });
    }

    fn stall(&mut self, body: BodyId, from: u64, to: u64, starved: u64) {
        let starved = Duration::from_millis(starved);
        self.stalls.push(Stall { worker: worker(body), from: ms(from), to: ms(to), starved });
    }

    fn freeze(&mut self, body: BodyId, from: u64, to: u64) {
        self.fault(Kind::FreezeWorker, body, from, to);
        self.stall(body, from, to, 0);
    }

    fn access(&mut self, body: BodyId, write: Option<u64>, at: u64, accepted: bool) {
        let (key, token) = self.entry(body).keys[0].clone();
        let request = Request { body, key, token, write };
        self.accesses.push(Access { request, at: ms(at), accepted });
    }

    fn broken(&self) -> Vec<Rule> {
        check(self).violations.iter().map(|violation| violation.rule).collect()
    }
}

/// Bodies as (mode, token, entry, exit).
fn of(bodies: &[(Mode, u64, u64, u64)]) -> History {
    let mut history = History::default();
    for &(mode, token, from, to) in bodies {
        history.body(mode, token, from, to);
    }
    history
}

/// Body 0 outlasts its lease, and body 1 gets in meanwhile.
fn overstay() -> History {
    of(&[(Exclusive, 1, 0, 2000), (Exclusive, 2, 1000, 1010)])
}

#[test]
fn only_readers_and_permit_holders_may_overlap() {
    for (first, second, allowed) in [
        (Exclusive, Exclusive, false),
        (Exclusive, Shared, false),
        (Shared, Exclusive, false),
        (Shared, Permits(2), false),
        (Shared, Shared, true),
        (Permits(2), Permits(2), true),
    ] {
        assert_eq!(of(&[(first, 1, 0, 10), (second, 2, 10, 20)]).broken(), NONE);
        let broken = of(&[(first, 1, 0, 10), (second, 2, 9, 20)]).broken();
        assert_eq!(broken, [Rule::Overlap][..usize::from(!allowed)], "{first:?}, {second:?}");
    }
}

#[test]
fn one_holder_too_many_is_an_overlap() {
    let pool =
        |third| of(&[(Permits(2), 1, 0, 50), (Permits(2), 2, 1, 9), (Permits(2), 3, third, 20)]);
    assert_eq!(pool(9).broken(), NONE);
    assert_eq!(pool(8).broken(), [Rule::Overlap]);
}

#[test]
fn each_key_of_a_call_is_judged_and_different_keys_do_not_conflict() {
    let mut history = of(&[(Exclusive, 1, 0, 10), (Exclusive, 1, 5, 20)]);
    history.entry(1).keys[0].0 = "other".into();
    assert_eq!(history.broken(), NONE);
    history.entry(1).keys.push(("k".into(), 2));
    assert_eq!(history.broken(), [Rule::Overlap]);
}

#[test]
fn reentries_share_their_holders_token_and_take_turns() {
    let nested = |token, second| {
        let mut history =
            of(&[(Exclusive, 7, 0, 90), (Exclusive, 7, 1, 10), (Exclusive, token, second, 20)]);
        (history.entry(1).within, history.entry(2).within) = (Some(0), Some(0));
        history.broken()
    };
    assert_eq!(nested(7, 10), NONE);
    assert_eq!(nested(7, 9), [Rule::Overlap]);
    assert_eq!(nested(8, 10), [Rule::Token]);
}

#[test]
fn a_body_with_no_exit_lasts_until_its_worker_is_killed() {
    let mut history = overstay();
    history.exits.remove(0);
    history.fault(Kind::KillWorker, 5, 100, 100);
    assert_eq!(history.broken(), [Rule::Overlap]);
    history.fault(Kind::KillWorker, 0, 200, 200);
    assert_eq!(history.broken(), NONE);
}

#[test]
fn a_kill_counts_from_its_own_moment_when_another_fault_lasts_longer() {
    let mut history = overstay();
    history.exits.remove(0);
    history.fault(Kind::KillWorker, 0, 200, 200);
    history.faults[0].due = ms(3000);
    assert_eq!(history.broken(), NONE);
}

#[test]
fn losing_data_excuses_no_overlap() {
    let mut history = of(&[(Exclusive, 1, 0, 500), (Exclusive, 2, 300, 310)]);
    history.exits[0].loss = Some(Loss::Gone);
    history.fault(Kind::RestartEmpty, 9, 100, 600);
    assert_eq!(history.broken(), [Rule::Overlap]);
}

#[test]
fn only_the_stranded_seat_is_owed_no_progress() {
    for (stranded, expected) in [(1, &NONE[..]), (0, &[Rule::NoProgress])] {
        let mut history = History { seats: 2, ..History::default() };
        history.fault(Kind::SplitGroup, 9, 0, 1000);
        history.faults[0].stranded = Some(stranded);
        for key in keys::hot() {
            let body = history.body(Shared, 1, 1100, 1101);
            history.entry(body).keys[0].0 = key;
        }
        assert_eq!(history.broken(), expected);
    }
}

#[test]
fn a_freeze_excuses_only_its_victim_from_the_end_of_the_lease_to_the_thaw() {
    let frozen = |victim, from, to| {
        let mut history = overstay();
        history.freeze(victim, from, to);
        history.broken()
    };
    assert_eq!(frozen(0, 500, 1990), NONE);
    assert_eq!(frozen(1, 500, 1990), [Rule::Overlap], "another worker");
    assert_eq!(frozen(0, 990, 1990), [Rule::Overlap], "it should have stopped before");
    assert_eq!(frozen(0, 500, 1500), [Rule::Overlap], "it went on afterwards");

    let mut history = of(&[(Exclusive, 1, 0, 2000), (Exclusive, 2, 800, 810)]);
    history.freeze(0, 500, 1990);
    assert_eq!(history.broken(), [Rule::Overlap], "its lease still ran");
}

#[test]
fn a_stall_excuses_only_if_the_kernel_shows_starvation() {
    for (starved, expected) in [(1400, &NONE[..]), (100, &[Rule::Overlap])] {
        let mut history = overstay();
        history.stall(0, 500, 1990, starved);
        assert_eq!(history.broken(), expected);
    }
}

#[test]
fn stalls_add_up_only_if_one_follows_the_other() {
    for (from, starved, excused) in [(1803, 180, true), (1900, 90, false), (1803, 10, false)] {
        let mut history = overstay();
        history.freeze(0, 500, 1800);
        history.stall(0, from, 1995, starved);
        assert_eq!(history.broken(), [Rule::Overlap][..usize::from(!excused)]);
    }
}

#[test]
fn a_body_frozen_before_its_first_step_is_excused() {
    let mut history = of(&[(Exclusive, 2, 1000, 1600), (Exclusive, 1, 1500, 1501)]);
    (history.entry(1).asked, history.exits[1].deadline) = (ms(0), ms(1500));
    assert_eq!(history.broken(), [Rule::Overlap, Rule::Token]);
    history.freeze(1, 1, 1499);
    assert_eq!(history.broken(), NONE);
}

#[test]
fn tokens_rise_wherever_the_order_of_grants_is_known() {
    for (first, second, token, asked, allowed) in [
        (Exclusive, Exclusive, 4, 0, false),
        (Exclusive, Shared, 4, 0, false),
        (Shared, Exclusive, 4, 0, false),
        (Shared, Shared, 4, 15, false),
        (Shared, Shared, 5, 0, false),
        (Shared, Shared, 1 << 53, 0, false),
        (Shared, Shared, 4, 0, true),
    ] {
        let mut history = of(&[(first, 5, 10, 20), (second, token, 30, 40)]);
        history.entry(1).asked = ms(asked);
        let expected = &[Rule::Token][..usize::from(!allowed)];
        assert_eq!(history.broken(), expected, "{first:?}, {second:?}, {token}, {asked}");
    }
}

#[test]
fn a_frozen_workers_late_write_must_be_refused() {
    for (accepted, expected) in [(false, &NONE[..]), (true, &[Rule::StaleAccess])] {
        let mut history = overstay();
        history.freeze(0, 500, 1990);
        history.access(0, None, 1, true);
        history.access(1, None, 1001, true);
        history.access(1, Some(1), 1002, true);
        history.access(0, Some(1), 1995, accepted);
        assert_eq!(history.broken(), expected);
    }
}

#[test]
fn an_overwritten_or_refused_update_is_lost() {
    for (value, accepted, lost) in [(2, true, false), (1, true, true), (2, false, true)] {
        let mut history = of(&[(Exclusive, 1, 0, 10), (Exclusive, 2, 20, 30)]);
        history.access(0, Some(1), 5, true);
        history.access(1, Some(value), 25, accepted);
        assert_eq!(history.broken(), [Rule::LostUpdate][..usize::from(lost)]);
    }
}

#[test]
fn a_held_lock_vanishes_only_in_a_fault_that_loses_data() {
    let mut history = of(&[(Exclusive, 1, 100, 500)]);
    history.exits[0].loss = Some(Loss::Gone);
    history.fault(Kind::RestartEmpty, 9, 10, 20);
    history.fault(Kind::KillDatabase, 9, 200, 300);
    assert_eq!(history.broken(), [Rule::Forgotten]);
    history.fault(Kind::RestartEmpty, 9, 400, 600);
    assert_eq!(history.broken(), NONE);
}

#[test]
fn a_lease_may_run_out_on_the_replicas_of_an_isolated_primary() {
    for (ttl, broken) in [(200, NONE.as_slice()), (15_000, &[Rule::Forgotten])] {
        let mut history = History::default();
        let body = history.body(Exclusive, 1, 100, 500);
        history.entry(body).terms.ttl = Duration::from_millis(ttl);
        history.exits[0].loss = Some(Loss::Gone);
        history.fault(Kind::IsolatePrimary, 9, 200, 600);
        assert_eq!(history.broken(), broken);
    }
}

#[test]
fn recovery_lasts_until_every_seat_has_had_every_hot_key() {
    let resumed = |seats, asked, last| {
        let mut history = History { seats, ..History::default() };
        history.fault(Kind::CutLink, 9, 0, 1000);
        for (index, key) in keys::hot().enumerate() {
            let at = if index == 0 { last } else { 1100 };
            let body = history.body(Shared, 1, at, at + 1);
            (history.entry(body).keys[0].0, history.entry(body).asked) = (key, ms(asked));
        }
        let recovery = check(&history).recoveries[0];
        assert_eq!(history.broken(), [Rule::NoProgress][..usize::from(recovery.is_none())]);
        recovery
    };
    assert_eq!(resumed(1, 1000, 3000), Some(Duration::from_secs(2)));
    assert_eq!(resumed(2, 1000, 3000), None, "one seat got nothing");
    assert_eq!(resumed(1, 999, 3000), None, "the calls are from before");
    assert_eq!(resumed(1, 1000, 31_001), None, "too late");
}

#[test]
fn distance_adds_to_the_time_for_recovery() {
    let round_trips = vec![Duration::ZERO, Duration::from_millis(150)];
    assert_eq!(recovery_limit(&History { round_trips, ..History::default() }).as_secs(), 45);
}

#[test]
fn only_what_a_fault_stranded_and_will_expire_may_be_left() {
    for (since, allowed) in [(Some(150), true), (Some(250), false), (None, false)] {
        let mut history = History::default();
        history.fault(Kind::KillWorker, 0, 100, 200);
        history.leftovers.push(Leftover { what: "k".into(), label: None, since: since.map(ms) });
        assert_eq!(history.broken(), [Rule::Leftover][..usize::from(!allowed)]);
    }
}

#[test]
fn an_unexplained_error_fails_the_run() {
    let history = History { surprises: vec!["deadlock".into()], ..History::default() };
    assert_eq!(history.broken(), [Rule::Surprise]);
}
