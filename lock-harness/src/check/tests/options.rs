//! The rules for `min_hold`, `max_hold`, fixed leases, `wait_free`, campaigns and labels.

use super::*;
use crate::history::Vacancy;

#[test]
fn nobody_enters_before_a_min_hold_ends_unless_data_was_lost() {
    let next_at = |at| {
        let mut history = of(&[(Exclusive, 1, 100, 110), (Exclusive, 2, at, at + 1)]);
        history.entry(0).terms.min_hold = Some(Duration::from_millis(400));
        history
    };
    assert_eq!(next_at(500).broken(), NONE);
    let mut history = next_at(499);
    history.fault(Kind::CutLink, 0, 200, 300);
    assert_eq!(history.broken(), [Rule::MinHold]);
    history.fault(Kind::RestartEmpty, 9, 200, 300);
    assert_eq!(history.broken(), NONE);
}

#[test]
fn max_hold_strikes_on_time_and_is_no_loss() {
    for (max_hold, allowed) in
        [(Some(LEASE), true), (Some(800), false), (Some(950), false), (None, false)]
    {
        let mut history = of(&[(Exclusive, 1, 0, LEASE + 1)]);
        history.entry(0).terms.max_hold = max_hold.map(Duration::from_millis);
        history.exits[0].loss = Some(Loss::MaxHold);
        assert_eq!(history.broken(), [Rule::HoldLimit][..usize::from(!allowed)], "{max_hold:?}");
        assert_eq!(check(&history).lost, 0);
    }
}

#[test]
fn a_fixed_lease_is_never_extended_and_its_end_is_no_loss() {
    for (deadline, allowed) in [(900, true), (1200, false)] {
        let mut history = of(&[(Exclusive, 1, 0, deadline)]);
        history.entry(0).terms = Terms { renew: false, ..Terms::renewed(Duration::from_secs(1)) };
        (history.exits[0].loss, history.exits[0].deadline) = (Some(Loss::Expired), ms(deadline));
        assert_eq!(history.broken(), [Rule::HoldLimit][..usize::from(!allowed)]);
        assert_eq!(check(&history).lost, 0);
    }
}

#[test]
fn wait_free_outlasts_only_the_bodies_that_came_before_it() {
    for (key, asked, at, allowed) in
        [("k", 150, 199, false), ("k", 150, 200, true), ("k", 50, 150, true), ("j", 150, 199, true)]
    {
        let mut history = of(&[(Shared, 1, 100, 200)]);
        history.vacancies.push(Vacancy { key: key.into(), asked: ms(asked), at: ms(at) });
        assert_eq!(history.broken(), [Rule::NotFree][..usize::from(!allowed)]);
    }
}

#[test]
fn a_leader_answers_for_its_key_until_the_end_of_its_lease() {
    for (next, allowed) in [(LEASE + 1, true), (LEASE - 1, false)] {
        let mut history = of(&[(Exclusive, 1, 0, LEASE + 5), (Exclusive, 2, next, 1000)]);
        history.entry(0).leads = true;
        assert_eq!(history.broken(), [Rule::Overlap][..usize::from(!allowed)]);
    }
}

#[test]
fn only_a_killed_worker_may_be_handed_a_key_after_the_last_fault() {
    for (owner, allowed) in [(0, true), (1, false)] {
        let mut history = History::default();
        history.fault(Kind::KillWorker, 0, 100, 200);
        let label = Some(worker(owner).label());
        history.leftovers.push(Leftover { what: "k".into(), label, since: Some(ms(5000)) });
        assert_eq!(history.broken(), [Rule::Leftover][..usize::from(!allowed)]);
    }
}
