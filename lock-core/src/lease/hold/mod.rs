//! The state of one call's leases: which keys, until when, and whether they are lost.
//!
//! Everything here is a function of state and time. The watchdog and the caller do the I/O.

mod events;
pub(super) mod rounds;
mod sharing;

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::Notify;
use tracing::Span;

use super::options::LeaseOptions;
use super::renewal_state::RenewalState;
use super::turnstile::Turnstiles;
use crate::backend::{BackendError, Claimant};
use crate::error::{LockError, LossReason};
use crate::sync::Entered;
use crate::sync::process::Origin;
use crate::time::{Clock, Tick};
use parking_lot::{Mutex, MutexGuard};

/// One key, as the store granted it.
#[derive(Clone)]
pub(crate) struct Grant {
    pub(crate) claimant: Arc<Claimant>,
    pub(crate) fence: u64,
    pub(crate) valid_until: Tick,
    /// An acquire by this owner went unanswered, and may yet reach the store.
    pub(crate) unanswered: bool,
}

pub(crate) type Grants = SmallVec<Grant, 1>;

/// The end of a hold, and the key that caused it.
#[derive(Clone)]
pub(crate) struct Loss {
    pub(crate) claimant: Arc<Claimant>,
    pub(crate) reason: LossReason,
    /// The holder was asked to stop, but nobody else can have had the key so far.
    pub(crate) lease_unbroken: bool,
    last_failure: Option<Arc<BackendError>>,
    name: &'static str,
    shows_key: bool,
}

impl Loss {
    pub(crate) fn broken(self) -> Self {
        Self { lease_unbroken: false, ..self }
    }

    pub(crate) fn into_error(self, finished: bool) -> LockError {
        LockError::lost_after(&self.claimant.key, self.reason, finished, self.last_failure)
            .about(self.name, self.shows_key)
    }
}

/// All the keys of one call. They are renewed together, and the loss of one is the loss of all.
pub(crate) struct Hold {
    pub(crate) options: LeaseOptions,
    pub(crate) clock: Clock,
    /// Which part of the watchdog's schedule has it.
    pub(crate) shard: u8,
    /// That of the first key.
    pub(crate) claimant: Arc<Claimant>,
    origin: Origin,
    state: Mutex<State>,
}

struct State {
    /// In key order, and never empty.
    grants: Grants,
    /// The earliest `valid_until` among the grants.
    valid_until: Tick,
    phase: Phase,
    /// The reason, and the index of the grant. Once set, it never changes.
    end: Option<(LossReason, u16)>,
    /// Made when someone first waits for the end.
    ended: Option<Arc<Notify>>,
    renewal: RenewalState,
    /// Why renewal has failed since it last worked.
    last_failure: Option<Arc<BackendError>>,
    /// Where the watchdog's schedule has this hold. `NEVER` when it is not there.
    timer: Tick,
    /// The call that took the keys, and each nested call that has re-entered them.
    users: u32,
    /// Keeps a shutdown waiting. The last user takes it.
    in_flight: Option<Entered>,
    /// Its call's, while that lasts.
    span: Weak<Span>,
    reported_long: bool,
    turnstiles: Option<Box<Turnstiles>>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The call still waits for further keys. Renewal stops at this time, unless the call is
    /// polled again.
    Acquiring { attended_until: Tick },
    /// The caller has had all its keys since this time.
    Started(Tick),
}

/// What the last user must clear away.
pub(crate) struct Remains<T> {
    pub(crate) keys: SmallVec<T, 1>,
    pub(crate) valid_until: Tick,
    pub(crate) started: Option<Tick>,
    pub(crate) timer: Tick,
    pub(crate) loss: Option<Loss>,
    pub(crate) in_flight: Option<Entered>,
}

/// Each thread has its own. Most holds end on the thread where they began, so threads seldom meet.
fn local_shard() -> u8 {
    static NEXT: AtomicU8 = AtomicU8::new(0);
    thread_local!(static SHARD: u8 = NEXT.fetch_add(1, Ordering::Relaxed));
    SHARD.with(|shard| *shard)
}

impl Hold {
    pub(crate) fn new(
        options: LeaseOptions,
        clock: Clock,
        origin: &Origin,
        grant: Grant,
        renew_at: Tick,
        in_flight: Entered,
    ) -> Self {
        let claimant = Arc::clone(&grant.claimant);
        let state = State {
            valid_until: grant.valid_until,
            grants: SmallVec::inline([grant]),
            phase: Phase::Acquiring { attended_until: Tick::NEVER },
            renewal: RenewalState::due_at(renew_at),
            timer: Tick::NEVER,
            end: None,
            ended: None,
            last_failure: None,
            users: 1,
            in_flight: Some(in_flight),
            span: Weak::new(),
            reported_long: false,
            turnstiles: None,
        };
        Self {
            options,
            clock,
            shard: local_shard(),
            claimant,
            origin: origin.clone(),
            state: Mutex::new(state),
        }
    }

    /// Keys must be added in ascending order.
    pub(crate) fn add(&self, grant: Grant, renew_at: Tick) {
        let mut state = self.state.lock();
        state.valid_until = state.valid_until.min(grant.valid_until);
        state.renewal.bring_forward(renew_at);
        state.grants.push(grant);
    }

    pub(crate) fn attend_until(&self, until: Tick) {
        if let Phase::Acquiring { attended_until } = &mut self.state.lock().phase {
            *attended_until = until;
        }
    }

    /// Starts `min_hold`, `max_hold` and a fixed lease, unless the hold has ended.
    pub(crate) fn start(&self, now: Tick) -> Result<(), Loss> {
        let mut state = self.state.lock();
        if state.end.is_some() || now >= self.deadline(&state) {
            drop(state);
            return self.loss(now).map_or(Ok(()), Err);
        }
        state.phase = Phase::Started(now);
        if !self.options.renew {
            state.renewal.stop_unless_doubted();
        }
        Ok(())
    }

    pub(crate) fn fence_of(&self, key: &str) -> Option<u64> {
        let state = self.state.lock();
        let index = state.grants.binary_search_by(|grant| (*grant.claimant.key).cmp(key)).ok()?;
        Some(state.grants[index].fence)
    }

    pub(crate) fn keys(&self) -> Vec<String> {
        self.state.lock().grants.iter().map(|grant| grant.claimant.key.clone()).collect()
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
        let LeaseOptions { name, shows_key, .. } = self.options;
        Loss {
            claimant: Arc::clone(claimant),
            reason,
            lease_unbroken: false,
            last_failure: None,
            name,
            shows_key,
        }
    }

    fn loss_in(&self, state: &State, now: Tick) -> Option<Loss> {
        let (reason, index) = state.end?;
        Some(Loss {
            lease_unbroken: reason == LossReason::Revoked && now < state.trusted_until(),
            last_failure: state.last_failure.clone(),
            ..self.loss_of(&state.grants[usize::from(index)].claimant, reason)
        })
    }

    pub(crate) fn lose(&self, reason: LossReason, index: usize) {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return;
        }
        state.end = Some((reason, index as u16));
        let started = state.started().is_some();
        announce_end(state);
        if started {
            self.report_loss(reason, index);
        }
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

    /// The last user to leave ends the hold and gets what remains.
    pub(crate) fn remove_user<T>(
        &self,
        now: Tick,
        to_release: impl Fn(&Grant, Option<Tick>) -> T,
    ) -> Option<Remains<T>> {
        let mut state = self.state.lock();
        if now >= self.deadline(&state) {
            drop(state);
            self.loss(now);
            state = self.state.lock();
        }
        let loss = self.loss_in(&state, now);
        state.users -= 1;
        if state.users > 0 {
            return None;
        }
        state.end.get_or_insert((LossReason::Released, 0));
        let started = state.started();
        let keys = match state.grants.as_slice() {
            [only] => SmallVec::inline([to_release(only, started)]),
            many => many.iter().map(|grant| to_release(grant, started)).collect(),
        };
        let State { valid_until, timer, .. } = *state;
        let in_flight = state.in_flight.take();
        let remains = Remains { keys, valid_until, started, timer, loss, in_flight };
        announce_end(state);
        Some(remains)
    }

    /// Works out when the watchdog must next look. Gives the old time and the new.
    pub(crate) fn move_timer(&self) -> (Tick, Tick) {
        let mut state = self.state.lock();
        let next = match state.end {
            Some(_) => Tick::NEVER,
            None => self.deadline(&state).min(state.renewal.next_round()),
        };
        (std::mem::replace(&mut state.timer, next), next)
    }

    fn deadline(&self, state: &State) -> Tick {
        if self.origin.is_inherited() {
            return Tick::LONG_AGO;
        }
        let limit = state.started().map_or(Tick::NEVER, |at| at + self.options.max_hold);
        state.trusted_until().min(limit)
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
        self.valid_until.min(self.renewal.confirm_by())
    }

    fn started(&self) -> Option<Tick> {
        match self.phase {
            Phase::Acquiring { .. } => None,
            Phase::Started(at) => Some(at),
        }
    }
}
