//! Random operations on one key never break the admission rule.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::time::Duration;

use fastrand::Rng;
use lock_core::backend::admission::{Entry, KeyState, Step};
use lock_core::backend::{Acquisition, Claim, Handoff, Renewal, Revocation};
use lock_core::{HolderState, Mode};

const MODES: [Mode; 7] = [
    Mode::Exclusive,
    Mode::Shared,
    Mode::Shared,
    Mode::Permits(2),
    Mode::Permits(2),
    Mode::Permits(3),
    Mode::Observer,
];

fn room(mode: &Mode) -> usize {
    match *mode {
        Mode::Shared => usize::MAX,
        Mode::Permits(permits) => permits as usize,
        _ => 1,
    }
}

/// Whether these may all hold one key at once, if any of them may have come last.
pub(crate) fn compatible(modes: &[Mode]) -> bool {
    modes.len() <= modes.iter().map(room).max().unwrap_or(0)
        && modes.iter().all(|mode| discriminant(mode) == discriminant(&modes[0]))
}

/// The entries that still count at one moment.
struct Live {
    holders: Vec<Entry>,
    waiters: Vec<Entry>,
}

impl Live {
    fn of(state: &KeyState, now: u64) -> Self {
        Self {
            holders: state.holders().filter(|entry| entry.expires > now).cloned().collect(),
            waiters: state.waiters().filter(|entry| entry.expires > now).cloned().collect(),
        }
    }

    fn modes(&self) -> Vec<Mode> {
        self.holders.iter().map(|holder| holder.mode).collect()
    }
}

fn check_structure(state: &KeyState) {
    let owners: BTreeSet<_> =
        state.holders().chain(state.waiters()).map(|entry| entry.owner).collect();
    assert_eq!(owners.len(), state.holders().count() + state.waiters().count(), "an owner twice");
    assert_eq!(state.is_empty(), owners.is_empty());
    assert!(state.holders().is_sorted_by_key(|holder| holder.expires));
    assert!(state.waiters().is_sorted_by_key(|waiter| waiter.number));
    assert!(state.holders().all(|holder| state.holder(holder.owner) == Some(holder)));
    assert!(state.holders().all(|holder| holder.mode != Mode::Observer));
}

/// `caller`'s own entry may change in any way. Those of others change only by being served.
fn check_step(before: &Live, after: &Live, caller: &Claim, served: &[Handoff], issued: u64) {
    assert!(compatible(&after.modes()), "conflicting holders");
    for holder in before.holders.iter().filter(|holder| holder.owner != caller.owner()) {
        assert!(after.holders.contains(holder), "another's lease was touched");
    }
    for waiter in before.waiters.iter().filter(|waiter| waiter.owner != caller.owner()) {
        let was_served = served.iter().any(|handoff| handoff.ticket == waiter.number);
        assert_ne!(after.waiters.contains(waiter), was_served, "another's place was touched");
    }
    let still_waiting = after.waiters.first().map_or(u64::MAX, |head| head.number);
    assert!(served.is_sorted_by_key(|handoff| handoff.ticket));
    assert!(served.iter().all(|handoff| handoff.ticket < still_waiting), "served out of turn");
    for new in
        after.holders.iter().filter(|new| before.holders.iter().all(|old| old.number != new.number))
    {
        assert!(new.number > issued, "a token did not rise");
        let earlier = after.holders.iter().filter(|other| other.number < new.number);
        assert!(earlier.count() < room(&new.mode), "admitted past its own limit");
        match before.waiters.iter().find(|waiter| waiter.owner == new.owner) {
            Some(place) => assert!(new.owner == caller.owner() || new.expires == place.expires),
            None => assert!(after.waiters.is_empty(), "a newcomer passed the queue"),
        }
    }
}

fn check_settled(after: &Live) {
    if let Some(head) = after.waiters.first() {
        let modes = [after.modes(), vec![head.mode]].concat();
        assert!(
            !compatible(&modes) || modes.len() > room(&head.mode),
            "the head of the queue could have been served"
        );
    }
}

fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let span = |random: &mut Rng| Duration::from_micros(random.u64(1..40));
    let claims: Vec<Claim> = (0..random.usize(2..10))
        .map(|_| Claim::new("k", MODES[random.usize(..MODES.len())], span(&mut random)))
        .collect();
    let (mut state, mut now, mut counter) = (KeyState::default(), 0, 0);
    for _ in 0..200 {
        now += random.u64(0..4);
        let claim = claims[random.usize(..claims.len())]
            .with_place((random.u8(..5) > 0).then(|| span(&mut random)))
            .with_min_hold(if random.u8(..8) == 0 { span(&mut random) } else { Duration::ZERO });
        let (mut before, issued) = (Live::of(&state, now), counter);
        let mut step = Step::new(now, || {
            counter += 1;
            counter
        });
        let own =
            |live: &Live| live.holders.iter().find(|holder| holder.owner == claim.owner()).cloned();
        let active = |live: &Live| own(live).filter(|holder| holder.state == HolderState::Active);
        let operation = random.u8(..20);
        match operation {
            0..4 => {
                let renewed = state.renew(&claim, &step) == Renewal::Renewed;
                assert_eq!(renewed, active(&before).is_some());
                let expiry = |live: &Live| own(live).map(|holder| holder.expires);
                let wanted = now + claim.ttl().as_micros() as u64;
                let expected =
                    expiry(&before).map(|old| if renewed { old.max(wanted) } else { old });
                assert_eq!(expiry(&Live::of(&state, now)), expected);
            }
            4..14 => {
                let fence = match state.acquire(&claim, &mut step) {
                    Acquisition::Granted { fence } => Some(fence),
                    _ => None,
                };
                assert_eq!(fence, active(&Live::of(&state, now)).map(|holder| holder.number));
            }
            14..19 => {
                state.release(&claim, &mut step);
                assert!(active(&Live::of(&state, now)).is_none());
                assert!(state.waiters().all(|waiter| waiter.owner != claim.owner()));
            }
            _ => {
                assert_eq!(state.revoke(Revocation::Graceful, &mut step), before.holders.len());
                before.holders.retain(|holder| holder.state != HolderState::Lingering);
                before.holders.iter_mut().for_each(|holder| holder.state = HolderState::Revoked);
            }
        }
        let after = Live::of(&state, now);
        check_structure(&state);
        check_step(&before, &after, &claim, &step.handoffs, issued);
        if operation >= 4 {
            check_settled(&after);
        }
        if random.u8(..10) == 0 {
            state = KeyState::restore(state.holders().cloned(), state.waiters().cloned());
        }
    }
    state.release(&claims[0], &mut Step::new(now + 100, || 0));
    assert!(state.is_empty(), "something outlived every expiry");
}

#[test]
fn random_operations_keep_every_invariant() {
    for seed in 0..500 {
        assert!(std::panic::catch_unwind(|| run(seed)).is_ok(), "seed {seed} failed");
    }
}
