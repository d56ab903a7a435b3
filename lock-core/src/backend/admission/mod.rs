//! The admission rule: who holds a key and who is next, as a pure state machine.
//!
//! A backend loads a key's [`KeyState`], applies calls to it in a [`Step`], stores it again, and
//! posts the step's hand-offs. Times are microseconds on the store's own clock.
//!
//! Stores that keep journals replay old calls through this rule, so it is part of their formats.

mod roster;

use std::collections::BTreeSet;
use std::time::Duration;

use self::roster::{Ranked, Roster};
use super::answer::{Acquisition, Release, Renewal};
use super::claim::{Caller, Claim, Predecessor};
use super::inspection::{HolderInfo, HolderState, LockInfo, Revocation, WaiterInfo};
use super::mode::Mode;
use super::notices::Handoff;
use super::owner::OwnerToken;
use crate::time::round_up;

/// A holder or a waiter, as stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Whose it is.
    pub owner: OwnerToken,
    /// How it holds or wants the key.
    pub mode: Mode,
    /// Always `Active` for a waiter.
    pub state: HolderState,
    /// A holder's fencing token, or a waiter's ticket.
    pub number: u64,
    /// When it was granted, or joined the queue.
    pub since: u64,
    /// The first moment at which it no longer counts.
    pub expires: u64,
    /// Who asked.
    pub caller: Caller,
}

#[derive(Clone, Debug)]
struct Holder(Entry);

impl Ranked for Holder {
    fn owner(&self) -> OwnerToken {
        self.0.owner
    }

    fn rank(&self) -> u64 {
        self.0.expires
    }
}

#[derive(Clone, Debug)]
struct Waiter(Entry, Option<Alive>);

/// A waiter that has just asked, and is handed its whole lease if its turn comes in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alive {
    /// The first moment that is too late.
    pub until: u64,
    /// What it is then handed.
    pub lease: Duration,
}

impl Ranked for Waiter {
    fn owner(&self) -> OwnerToken {
        self.0.owner
    }

    fn rank(&self) -> u64 {
        self.0.number
    }
}

/// Everything that a store keeps about one key. All holders have the same mode, but for
/// their numbers of permits.
#[derive(Clone, Debug, Default)]
pub struct KeyState {
    holders: Roster<Holder>,
    waiters: Roster<Waiter>,
}

/// The moment at which calls are applied, and what they need from the store and give back to it.
#[derive(Debug)]
pub struct Step<N> {
    now: u64,
    next_number: N,
    /// The waiters whose turn came. Post them once the new state is safely stored.
    pub handoffs: Vec<Handoff>,
    in_full: BTreeSet<OwnerToken>,
}

impl<N: FnMut() -> u64> Step<N> {
    /// `next_number` gives tokens and tickets, each above all that the key has seen.
    pub fn new(now: u64, next_number: N) -> Self {
        Self { now, next_number, handoffs: Vec::new(), in_full: BTreeSet::new() }
    }

    /// The store's time.
    pub fn now(&self) -> u64 {
        self.now
    }

    /// Whether one of the [`handoffs`](Self::handoffs) came with the waiter's whole lease.
    pub fn is_in_full(&self, handoff: &Handoff) -> bool {
        self.in_full.contains(&handoff.owner)
    }

    fn after(&self, duration: Duration) -> u64 {
        self.now.saturating_add(round_up(duration, Duration::from_micros(1)))
    }

    fn entry(&mut self, claim: &Claim, lasting: Duration) -> Entry {
        Entry {
            owner: claim.owner(),
            mode: claim.mode(),
            state: HolderState::Active,
            number: (self.next_number)(),
            since: self.now,
            expires: self.after(lasting),
            caller: claim.caller(),
        }
    }
}

impl KeyState {
    /// Rebuilds a state from what [`holders`](Self::holders) and [`waiters`](Self::waiters) gave.
    /// Its waiters count as not having asked lately, and so confirm their hand-offs.
    pub fn restore(
        holders: impl IntoIterator<Item = Entry>,
        waiters: impl IntoIterator<Item = Entry>,
    ) -> Self {
        Self::restore_exactly(holders, waiters.into_iter().map(|entry| (entry, None)))
    }

    /// Rebuilds the very state that gave these [`holders`](Self::holders) and this
    /// [`queue`](Self::queue).
    pub fn restore_exactly(
        holders: impl IntoIterator<Item = Entry>,
        queue: impl IntoIterator<Item = (Entry, Option<Alive>)>,
    ) -> Self {
        Self {
            holders: holders.into_iter().map(Holder).collect(),
            waiters: queue.into_iter().map(|(entry, alive)| Waiter(entry, alive)).collect(),
        }
    }

    /// The holders, soonest to expire first. Some may have expired already.
    pub fn holders(&self) -> impl Iterator<Item = &Entry> {
        self.holders.iter().map(|Holder(entry)| entry)
    }

    /// One owner's entry among the holders. It may have expired already.
    pub fn holder(&self, owner: OwnerToken) -> Option<&Entry> {
        self.holders.get(owner).map(|Holder(entry)| entry)
    }

    /// The waiters, in arrival order. Some may have expired already.
    pub fn waiters(&self) -> impl Iterator<Item = &Entry> {
        self.waiters.iter().map(|Waiter(entry, _)| entry)
    }

    /// The [`waiters`](Self::waiters), with what each last asked for.
    pub fn queue(&self) -> impl Iterator<Item = (&Entry, Option<Alive>)> {
        self.waiters.iter().map(|Waiter(entry, alive)| (entry, *alive))
    }

    /// Whether there is nothing left to store.
    pub fn is_empty(&self) -> bool {
        self.holders.len() == 0 && self.waiters.len() == 0
    }

    /// Applies [`LockBackend::acquire`](super::LockBackend::acquire). The rule cannot know whether
    /// hand-offs reach the waiter, so a backend that posts them adds [`Acquisition::notified`].
    pub fn acquire(&mut self, claim: &Claim, step: &mut Step<impl FnMut() -> u64>) -> Acquisition {
        self.restore_place(claim, step);
        self.settle(step);
        if let Some(Holder(mut holder)) = self.holders.remove(claim.owner()) {
            let answer = if holder.state == HolderState::Active {
                holder.expires = step.after(claim.lease());
                Acquisition::Granted { fence: holder.number }
            } else {
                Acquisition::Busy
            };
            self.holders.insert(Holder(holder));
            return answer;
        }

        if let Some(predecessor) = claim.predecessor() {
            return self.adopt(claim, predecessor, step);
        }

        let place =
            self.waiters.remove(claim.owner()).filter(|Waiter(place, _)| place.expires > step.now);
        if place.is_none() && self.waiters.len() == 0 && self.admits(claim.mode()) {
            if claim.mode() == Mode::Observer {
                return Acquisition::Vacant;
            }
            return self.grant(claim, step);
        }

        if let Some(lasting) = claim.place() {
            let waiter = match place {
                Some(Waiter(place, _)) => Entry { expires: step.after(lasting), ..place },
                None => step.entry(claim, lasting),
            };
            let ticket = waiter.number;
            let alive = Alive { until: step.after(claim.alive_for()), lease: claim.lease() };
            self.waiters.insert(Waiter(waiter, Some(alive)));
            return Acquisition::Queued { ticket, notified: false };
        }
        // A writer that leaves the head of the queue lets in the readers behind it.
        self.settle(step);
        Acquisition::Busy
    }

    fn adopt(
        &mut self,
        claim: &Claim,
        predecessor: Predecessor,
        step: &mut Step<impl FnMut() -> u64>,
    ) -> Acquisition {
        let expected = (HolderState::Active, predecessor.fence, claim.mode());
        if self
            .holder(predecessor.owner)
            .is_none_or(|it| (it.state, it.number, it.mode) != expected)
        {
            return Acquisition::Busy;
        }
        self.holders.remove(predecessor.owner);
        self.grant(claim, step)
    }

    fn grant(&mut self, claim: &Claim, step: &mut Step<impl FnMut() -> u64>) -> Acquisition {
        let holder = step.entry(claim, claim.lease());
        let fence = holder.number;
        self.holders.insert(Holder(holder));
        Acquisition::Granted { fence }
    }

    /// Applies [`LockBackend::renew`](super::LockBackend::renew). It serves nobody in the queue.
    pub fn renew(&mut self, claim: &Claim, step: &Step<impl FnMut() -> u64>) -> Renewal {
        let Some(Holder(mut holder)) = self.holders.remove(claim.owner()) else {
            return Renewal::NotHeld;
        };
        let answer = match holder.state {
            _ if holder.expires <= step.now => Renewal::NotHeld,
            HolderState::Lingering => Renewal::NotHeld,
            HolderState::Revoked => Renewal::Revoked,
            HolderState::Active => {
                holder.expires = holder.expires.max(step.after(claim.ttl()));
                Renewal::Renewed
            }
        };
        self.holders.insert(Holder(holder));
        answer
    }

    /// Applies [`LockBackend::release`](super::LockBackend::release).
    pub fn release(&mut self, claim: &Claim, step: &mut Step<impl FnMut() -> u64>) -> Release {
        self.waiters.remove(claim.owner());
        let answer = match self.holders.remove(claim.owner()) {
            None => Release::NotHeld,
            Some(Holder(holder)) if holder.expires <= step.now => Release::NotHeld,
            Some(Holder(holder)) if holder.state == HolderState::Revoked => Release::Revoked,
            Some(Holder(holder)) => {
                if !claim.min_hold().is_zero() {
                    let expires = step.after(claim.min_hold());
                    self.holders.insert(Holder(Entry {
                        state: HolderState::Lingering,
                        expires,
                        ..holder
                    }));
                }
                Release::Released
            }
        };
        self.settle(step);
        answer
    }

    /// Applies [`LockBackend::revoke`](super::LockBackend::revoke).
    pub fn revoke(&mut self, how: Revocation, step: &mut Step<impl FnMut() -> u64>) -> usize {
        self.revoke_those(|_| true, how, step)
    }

    /// Applies [`LockBackend::revoke_holder`](super::LockBackend::revoke_holder).
    pub fn revoke_holder(
        &mut self,
        fence: u64,
        how: Revocation,
        step: &mut Step<impl FnMut() -> u64>,
    ) -> bool {
        self.revoke_those(|holder| holder.number == fence, how, step) > 0
    }

    fn revoke_those(
        &mut self,
        is_meant: impl Fn(&Entry) -> bool,
        how: Revocation,
        step: &mut Step<impl FnMut() -> u64>,
    ) -> usize {
        let live = || self.holders().filter(|holder| holder.expires > step.now);
        let count = live().filter(|holder| is_meant(holder)).count();
        let afterwards = |holder: &Entry| match (how, holder.state) {
            _ if !is_meant(holder) => Some(holder.clone()),
            (Revocation::Immediate, _) | (_, HolderState::Lingering) => None,
            _ => Some(Entry { state: HolderState::Revoked, ..holder.clone() }),
        };
        self.holders = live().filter_map(afterwards).map(Holder).collect();
        self.settle(step);
        count
    }

    /// Applies [`LockBackend::inspect`](super::LockBackend::inspect).
    pub fn inspect(&self, key: &str, now: u64) -> LockInfo {
        let age = |entry: &Entry| Duration::from_micros(now.saturating_sub(entry.since));
        let holders =
            self.holders().filter(|holder| holder.expires > now).map(|holder| HolderInfo {
                caller: Some(holder.caller.clone()),
                mode: holder.mode,
                state: holder.state,
                fence: Some(holder.number),
                age: Some(age(holder)),
                time_left: Some(Duration::from_micros(holder.expires - now)),
            });
        let waiters = self.waiters().filter(|waiter| waiter.expires > now).map(|waiter| {
            WaiterInfo { caller: waiter.caller.clone(), mode: waiter.mode, age: age(waiter) }
        });
        LockInfo::new(key, holders.collect(), waiters.collect())
    }

    /// Puts a claim that presents its ticket back in line, unless it is there or holds the key.
    fn restore_place(&mut self, claim: &Claim, step: &mut Step<impl FnMut() -> u64>) {
        let (Some(number), Some(lasting)) = (claim.ticket(), claim.place()) else { return };
        let place = self.waiters.get(claim.owner()).map(|Waiter(place, _)| place);
        let own = [place, self.holder(claim.owner())];
        if own.into_iter().flatten().all(|entry| entry.expires <= step.now) {
            self.waiters.remove(claim.owner());
            self.waiters.insert(Waiter(Entry { number, ..step.entry(claim, lasting) }, None));
        }
    }

    /// Drops what has expired, then serves the queue from its head for as long as the head fits.
    ///
    /// A served waiter that has not asked lately keeps its place's expiry, so dead waiters lapse
    /// together, not in turn.
    fn settle(&mut self, step: &mut Step<impl FnMut() -> u64>) {
        while self.holders.pop_first_if(|Holder(holder)| holder.expires <= step.now).is_some() {}
        while let Some(Waiter(head, _)) = self.waiters.first() {
            let live = head.expires > step.now;
            if live && !self.admits(head.mode) {
                break;
            }
            if let Some(Waiter(mut head, alive)) = self.waiters.remove(head.owner).filter(|_| live)
            {
                let fence = (step.next_number)();
                step.handoffs.push(Handoff { owner: head.owner, ticket: head.number, fence });
                if head.mode != Mode::Observer {
                    if let Some(alive) = alive.filter(|alive| alive.until > step.now) {
                        head.expires = step.after(alive.lease);
                        step.in_full.insert(head.owner);
                    }
                    self.holders.insert(Holder(Entry { number: fence, since: step.now, ..head }));
                }
            }
        }
    }

    fn admits(&self, wanted: Mode) -> bool {
        wanted.may_join(self.holders.first().map(|Holder(holder)| holder.mode), self.holders.len())
    }
}
