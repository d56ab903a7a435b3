//! Replay gives what the rule gives, with or without folds and cuts, and that is frozen.

use std::time::{Duration, SystemTime};

use lock_core::backend::{Claim, Predecessor, Revocation};
use lock_core::{Caller, Mode};

use super::entry::{Body, Entry};
use super::replay::{Replay, spent};
use crate::records::call::{Call, Verb};
use crate::records::record::Record;
use crate::records::stored::StoredCall;

const START: u64 = 1_800_000_000_000_000;

/// Its own, since the history below must never change.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) % bound
    }

    fn time(&mut self) -> Duration {
        Duration::from_millis(self.below(4) * 700)
    }

    fn call(&mut self, record: &Record) -> Call {
        let modes =
            [Mode::Exclusive, Mode::Shared, Mode::Permits(2), Mode::Permits(3), Mode::Observer];
        let (mode, holder) = (modes[self.below(5) as usize], record.state.holders().next());
        let fence = holder.map(|holder| holder.number).filter(|_| self.below(8) == 0);
        let predecessor =
            holder.zip(fence).map(|(it, fence)| Predecessor { owner: it.owner, fence });
        let owners = if predecessor.is_some() { 1 << 30 } else { 8 };
        let owner = u128::from(self.below(owners)).into();
        let label = (self.below(2) == 0).then(|| "\0é'".into());
        let caller = Caller { host: "web".into(), process: 7, function: "f".into(), label };
        let ticket = (self.below(6) == 0).then(|| START + self.below(1000));
        let claim = Claim::replayed(owner, mode, self.time(), Some((caller, predecessor)))
            .with_min_hold(self.time() * u32::from(self.below(6) == 0))
            .with_place(Some(self.time()))
            .with_alive_for(self.time())
            .with_ticket(ticket);
        let verb = match self.below(40) {
            0 => Verb::Revoke(Revocation::Graceful, fence),
            1 => Verb::Revoke(Revocation::Immediate, fence),
            2..8 => Verb::Renew,
            8..18 => Verb::Release,
            _ => Verb::Acquire,
        };
        Call { verb, claim }
    }
}

fn entry(time: u64, calls: &[Call], id: u128) -> Vec<u8> {
    let time = SystemTime::UNIX_EPOCH + Duration::from_micros(time);
    let stamp = humantime::format_rfc3339_micros(time).to_string().replace('T', " ");
    let body = Body::Calls { floor: 0, calls: calls.iter().map(StoredCall::from).collect() };
    Entry { stamp: stamp.trim_end_matches('Z').as_bytes(), body, id: id.to_be_bytes() }.to_bytes()
}

fn bytes(record: &Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.write(&mut bytes);
    bytes
}

/// If only the last assertion fails, the rule or a stored type has changed. Processes of two versions
/// would then read one journal in two ways, so the change needs a new kind of entry.
#[test]
fn a_fixed_history_is_written_and_replayed_as_it_always_was() {
    let (mut dice, mut direct, mut journal) = (Dice(1), Record::default(), Vec::new());
    let (mut digest, mut folds, mut cuts) = (0_u64, 0, 0);
    for turn in 0..3000 {
        let calls: Vec<_> = (0..=dice.below(3)).map(|_| dice.call(&direct)).collect();
        // Some entries are timed before those ahead of them.
        let now = START + turn * 100_000 + dice.below(300_000);
        direct.last_number = direct.last_number.max(now - 1);
        let expected = direct.apply_all(calls.iter(), now, now);
        let id = u128::from(turn + 1).wrapping_mul(u128::MAX / 7919);
        journal.extend(entry(now, &calls, id));
        let mut replay = Replay::new(&journal);
        let replayed = replay.through(id.to_be_bytes()).unwrap();
        assert_eq!(format!("{replayed:?}"), format!("{expected:?}"), "at turn {turn}");
        assert_eq!(bytes(&replay.record), bytes(&direct), "at turn {turn}");
        let fold = replay.fold("k").filter(|_| dice.below(2) == 0);
        let cut = replay.cut.filter(|_| dice.below(2) == 0);
        let seen = journal.iter().copied().chain(bytes(&direct));
        digest =
            seen.fold(digest, |digest, byte| digest.wrapping_mul(31).wrapping_add(byte.into()));
        if let Some(fold) = fold {
            (journal, folds) = (fold.entry, folds + 1);
            assert!(
                Replay::new(&journal).through(fold.through).is_err_and(|it| it.may_have_applied())
            );
        } else if let Some(cut) = cut {
            let at = journal.windows(cut.len()).position(|it| it == cut).unwrap();
            (journal, cuts) = (journal.split_off(at + cut.len()), cuts + 1);
        }
    }
    assert!(folds > 100 && cuts > 10, "{folds} folds, {cuts} cuts");
    assert_eq!(digest, 828_121_975_284_056_773);
}

#[test]
fn a_call_that_was_timed_before_its_turn_shortens_no_lease() {
    let claim = Claim::new("k", Mode::Exclusive, Duration::from_secs(30));
    let acquire = [Call { verb: Verb::Acquire, claim }];
    let journal = [entry(START + 5_000_000, &acquire, 1), entry(START, &acquire, 2)].concat();
    let end = START + 35_000_000;
    assert_eq!(Replay::whole(&journal).unwrap().record.expires(), Some(end));
    assert_eq!(spent(&journal, end - 1, u64::MAX), None);
    assert_eq!(spent(&journal, end, START), None, "its token could be given again");
    assert_eq!(spent(&journal, end, end), Some(&2_u128.to_be_bytes()[..]));
}

#[test]
fn damage_gives_an_error_or_some_record_and_never_a_panic() {
    let (mut dice, record) = (Dice(2), Record::default());
    let calls: Vec<_> = (0..4).map(|_| dice.call(&record)).collect();
    let whole = entry(START, &calls, 1);
    assert!((1..whole.len()).all(|end| Replay::whole(&whole[..end]).is_err()));
    for _ in 0..20_000 {
        let mut journal = whole.clone();
        journal[dice.below(whole.len() as u64) as usize] = dice.below(256) as u8;
        drop(Replay::whole(&journal));
    }
}
