//! The state of one call's leases: which keys, until when, and whether they are lost.
//!
//! Everything here is a function of state and time. The watchdog and the caller do the I/O.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::backend::Claimant;
use crate::clock::{Clock, Tick};
use crate::error::{LockError, LossReason};
use crate::meters::Meters;
use crate::process::Origin;
use crate::sync::Mutex;
use crate::terms::Terms;
use crate::timing;

/// One key, as the store granted it.
#[derive(Clone)]
pub(crate) struct Grant {
    pub(crate) claimant: Arc<Claimant>,
    pub(crate) fence: u64,
    pub(crate) valid_until: Tick,
    /// An acquire under this token went unanswered, and may yet reach the store.
    pub(crate) stray: bool,
}

pub(crate) type Grants = SmallVec<[Grant; 1]>;

/// The end of a hold, and the key that caused it.
#[derive(Clone)]
pub(crate) struct Loss {
    pub(crate) claimant: Arc<Claimant>,
    pub(crate) reason: LossReason,
    /// The holder was asked to stop, but nobody else can have had the key so far.
    pub(crate) lease_unbroken: bool,
    name: &'static str,
    shows_key: bool,
}

impl Loss {
    pub(crate) fn broken(self) -> Self {
        Self { lease_unbroken: false, ..self }
    }

    pub(crate) fn into_error(self, finished: bool) -> LockError {
        LockError::lost(&self.claimant.key, self.reason, finished).about(self.name, self.shows_key)
    }
}

/// All the keys of one call. They are renewed together, and the loss of one is the loss of all.
pub(crate) struct Hold {
    pub(crate) terms: Terms,
    pub(crate) clock: Clock,
    /// Which part of the watchdog's schedule has it.
    pub(crate) shard: u8,
    origin: Origin,
    state: Mutex<State>,
}

struct State {
    /// In key order, and never empty.
    grants: Grants,
    /// The earliest `valid_until` among the grants.
    valid_until: Tick,
    /// While the store is in doubt, when the hold ends unless a new renewal is confirmed.
    confirm_by: Tick,
    /// `LONG_AGO` from a doubt until the round that answers it.
    renew_at: Tick,
    /// When the caller got the keys. `NEVER` while it is still gathering them.
    started: Tick,
    /// While keys are being gathered, when renewal stops unless the call is polled again.
    attended_until: Tick,
    /// Where the watchdog's schedule has this hold. `NEVER` when it is not there.
    timer: Tick,
    /// The reason, and the index of the grant. Once set, it never changes.
    end: Option<(LossReason, u16)>,
    renewing: bool,
    /// Counts doubts. A round that began before the latest does not answer it.
    doubts: u8,
    /// Made when someone first waits for the end.
    ended: Option<Arc<Notify>>,
    tenants: u32,
}

/// What the last tenant must clear away.
pub(crate) struct Remains<T> {
    pub(crate) keys: SmallVec<[T; 1]>,
    pub(crate) valid_until: Tick,
    pub(crate) started: Option<Tick>,
    pub(crate) timer: Tick,
    pub(crate) loss: Option<Loss>,
}

/// The keys to renew now.
pub(crate) struct Round {
    pub(crate) grants: Grants,
    /// The length to ask for. For a fixed lease it is what is left, which puts back any time
    /// that a step of the store's clock took away.
    pub(crate) ttl: Duration,
    pub(crate) extends: bool,
    doubts: u8,
}

/// Each thread has its own. Most holds end on the thread where they began, so threads seldom meet.
fn local_shard() -> u8 {
    static NEXT: AtomicU8 = AtomicU8::new(0);
    thread_local!(static SHARD: u8 = NEXT.fetch_add(1, Ordering::Relaxed));
    SHARD.with(|shard| *shard)
}

impl Hold {
    pub(crate) fn new(
        terms: Terms,
        clock: Clock,
        origin: &Origin,
        grant: Grant,
        renew_at: Tick,
    ) -> Self {
        let state = State {
            valid_until: grant.valid_until,
            grants: SmallVec::from_buf([grant]),
            confirm_by: Tick::NEVER,
            renew_at,
            started: Tick::NEVER,
            attended_until: Tick::NEVER,
            timer: Tick::NEVER,
            end: None,
            renewing: false,
            doubts: 0,
            ended: None,
            tenants: 1,
        };
        Self {
            terms,
            clock,
            shard: local_shard(),
            origin: origin.clone(),
            state: Mutex::new(state),
        }
    }

    /// Keys must be added in ascending order.
    pub(crate) fn add(&self, grant: Grant, renew_at: Tick) {
        let mut state = self.state.lock();
        state.valid_until = state.valid_until.min(grant.valid_until);
        state.renew_at = state.renew_at.min(renew_at);
        state.grants.push(grant);
    }

    pub(crate) fn attend_until(&self, until: Tick) {
        self.state.lock().attended_until = until;
    }

    /// Starts `min_hold`, `max_hold` and a fixed lease, unless the hold has ended.
    pub(crate) fn start(&self, now: Tick) -> Result<(), Loss> {
        let mut state = self.state.lock();
        if state.end.is_some() || now >= self.deadline(&state) {
            drop(state);
            return self.loss(now).map_or(Ok(()), Err);
        }
        state.started = now;
        if !self.terms.renew && state.renew_at != Tick::LONG_AGO {
            state.renew_at = Tick::NEVER;
        }
        Ok(())
    }

    pub(crate) fn fence_of(&self, key: &str) -> Option<u64> {
        let state = self.state.lock();
        let index = state.grants.binary_search_by(|grant| (*grant.claimant.key).cmp(key)).ok()?;
        Some(state.grants[index].fence)
    }

    /// The index of the first key that is `chosen`.
    pub(crate) fn position(&self, chosen: &dyn Fn(&str) -> bool) -> Option<usize> {
        self.state.lock().grants.iter().position(|grant| chosen(&grant.claimant.key))
    }

    /// The loss that a child of `fork` has in place of its parent's hold.
    pub(crate) fn inherited(&self) -> Option<Loss> {
        self.origin.is_inherited().then(|| self.loss(self.clock.now())).flatten()
    }

    /// The time until the hold ends, if nothing renews it.
    pub(crate) fn remaining(&self, now: Tick) -> Duration {
        let state = self.state.lock();
        if state.end.is_some() { Duration::ZERO } else { self.deadline(&state) - now }
    }

    /// Why the hold has ended, if it has. Whoever first sees the deadline pass ends it, so a
    /// process that wakes from a freeze does not depend on the watchdog waking first.
    pub(crate) fn loss(&self, now: Tick) -> Option<Loss> {
        let state = self.state.lock();
        if state.end.is_some() || now < self.deadline(&state) {
            return self.loss_in(&state, now);
        }
        let reason = if self.origin.is_inherited() {
            LossReason::Forked
        } else if self.deadline(&state) < state.trusted_until() {
            LossReason::MaxHold
        } else {
            LossReason::Expired
        };
        drop(state);
        self.lose(reason, 0);
        self.loss_in(&self.state.lock(), now)
    }

    /// A loss of `claimant`'s key, after which another may have held it.
    pub(crate) fn loss_of(&self, claimant: &Arc<Claimant>, reason: LossReason) -> Loss {
        let Terms { name, shows_key, .. } = self.terms;
        Loss { claimant: Arc::clone(claimant), reason, lease_unbroken: false, name, shows_key }
    }

    fn loss_in(&self, state: &State, now: Tick) -> Option<Loss> {
        let (reason, index) = state.end?;
        Some(Loss {
            lease_unbroken: reason == LossReason::Revoked && now < state.trusted_until(),
            ..self.loss_of(&state.grants[usize::from(index)].claimant, reason)
        })
    }

    pub(crate) fn lose(&self, reason: LossReason, index: usize) {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return;
        }
        state.end = Some((reason, index as u16));
        let started = state.started != Tick::NEVER;
        announce_end(state);
        if started {
            self.report(reason);
        }
    }

    pub(crate) fn report(&self, reason: LossReason) {
        tracing::error!(lock = self.terms.name, %reason, "lock lost");
        Meters::of(self.terms.name).lost();
    }

    pub(crate) async fn ended(&self) -> Loss {
        let notify = Arc::clone(self.state.lock().ended.get_or_insert_default());
        loop {
            let ended = notify.notified();
            if let Some(loss) = self.loss(self.clock.now()) {
                return loss;
            }
            ended.await;
        }
    }

    pub(crate) fn add_tenant(&self) {
        self.state.lock().tenants += 1;
    }

    /// The last tenant to leave ends the hold and gets what remains.
    pub(crate) fn remove_tenant<T>(
        &self,
        now: Tick,
        leftover: impl Fn(&Grant, Option<Tick>) -> T,
    ) -> Option<Remains<T>> {
        let mut state = self.state.lock();
        if now >= self.deadline(&state) {
            drop(state);
            self.loss(now);
            state = self.state.lock();
        }
        let loss = self.loss_in(&state, now);
        state.tenants -= 1;
        if state.tenants > 0 {
            return None;
        }
        state.end.get_or_insert((LossReason::Released, 0));
        let started = Some(state.started).filter(|&started| started != Tick::NEVER);
        let keys = match state.grants.as_slice() {
            [only] => SmallVec::from_buf([leftover(only, started)]),
            many => many.iter().map(|grant| leftover(grant, started)).collect(),
        };
        let remains =
            Remains { keys, valid_until: state.valid_until, started, timer: state.timer, loss };
        announce_end(state);
        Some(remains)
    }

    /// Works out when the watchdog must next look. Gives the old time and the new.
    pub(crate) fn move_timer(&self) -> (Tick, Tick) {
        let mut state = self.state.lock();
        let next = match state.end {
            Some(_) => Tick::NEVER,
            None if state.renewing => self.deadline(&state),
            None => self.deadline(&state).min(state.renew_at),
        };
        (std::mem::replace(&mut state.timer, next), next)
    }

    /// Makes a renewal due, even if one is under way, since that one may hang or be pausing. The
    /// hold ends at `confirm_by` without it.
    pub(crate) fn doubt(&self, confirm_by: Tick) {
        let mut state = self.state.lock();
        (state.renew_at, state.renewing) = (Tick::LONG_AGO, false);
        state.doubts = state.doubts.wrapping_add(1);
        state.confirm_by = state.confirm_by.min(confirm_by);
    }

    /// Starts a round of renewal, if one is due.
    pub(crate) fn begin_round(&self, now: Tick) -> Option<Round> {
        let mut state = self.state.lock();
        if state.end.is_some() || state.renewing || now < state.renew_at {
            return None;
        }
        if state.started == Tick::NEVER && now >= state.attended_until {
            state.end = Some((LossReason::Expired, 0));
            return None;
        }
        state.renewing = true;
        state.renew_at = Tick::NEVER;
        Some(self.round_of(&state, now))
    }

    /// A round outside the watchdog's schedule.
    pub(crate) fn extra_round(&self) -> Round {
        self.round_of(&self.state.lock(), self.clock.now())
    }

    /// Records renewals of the first keys, each confirmed until the given time. They come too
    /// late if the deadline has passed: the body may have been told already.
    pub(crate) fn extend(&self, confirmed: impl IntoIterator<Item = Tick>, now: Tick) {
        if self.loss(now).is_some() {
            return;
        }
        let mut state = self.state.lock();
        for (grant, until) in state.grants.iter_mut().zip(confirmed) {
            grant.valid_until = grant.valid_until.max(until);
        }
        state.valid_until = state.grants.iter().map(|grant| grant.valid_until).min().unwrap_or(now);
    }

    /// Whether a doubt has put another round in this one's place.
    pub(crate) fn has_superseded(&self, round: &Round) -> bool {
        self.state.lock().doubts != round.doubts
    }

    /// Ends the round that `begin_round` started. `sent` is its earliest confirmed request.
    pub(crate) fn end_round(&self, round: &Round, sent: Tick) {
        let mut state = self.state.lock();
        if state.doubts != round.doubts || state.end.is_some() {
            return;
        }
        (state.renewing, state.confirm_by) = (false, Tick::NEVER);
        if !self.is_fixed(&state) {
            state.renew_at =
                state.renew_at.min(timing::renew_at(sent, self.terms.ttl.get(), self.clock));
        }
    }

    fn round_of(&self, state: &State, now: Tick) -> Round {
        let (whole, extends) = (self.terms.ttl.get(), !self.is_fixed(state));
        let ttl = if extends { whole } else { (state.valid_until - now) + timing::margin(whole) };
        Round { grants: state.grants.clone(), ttl, extends, doubts: state.doubts }
    }

    /// A fixed lease is still renewed while its call waits for further keys.
    fn is_fixed(&self, state: &State) -> bool {
        !self.terms.renew && state.started != Tick::NEVER
    }

    fn deadline(&self, state: &State) -> Tick {
        if self.origin.is_inherited() {
            return Tick::LONG_AGO;
        }
        state.trusted_until().min(state.started + self.terms.max_hold.get())
    }
}

fn announce_end(mut state: MutexGuard<'_, State>) {
    let ended = state.ended.take();
    drop(state);
    if let Some(ended) = ended {
        ended.notify_waiters();
    }
}

impl State {
    fn trusted_until(&self) -> Tick {
        self.valid_until.min(self.confirm_by)
    }
}
