//! Re-entry by async call chain.
//!
//! While a locked body is being polled, its frame is on a thread-local stack. A call that is
//! first polled during that time is nested in it. Siblings and other tasks never see the frame.

use std::cell::RefCell;
use std::collections::HashSet;
use std::mem::DropGuard;
use std::sync::Arc;

use tokio::task;

use super::manager_state::ManagerState;
use super::ownership::Ownership;
use super::stealing::{self, Descent};
use crate::backend::Mode;
use crate::error::{LockError, in_body};
use crate::lease::{Holds, Lease, Loss, Reentered, ReenteredKey, Turn};

const UNKNOWN_DESCENT: &str = "this rayon worker holds the key in an enclosing call, and without the \
    program's symbols a nested call cannot be told from another job: strip no more than debuginfo";

thread_local! {
    /// The task id sets apart tasks of a `LocalSet` that runs inside a body.
    static CHAIN: RefCell<Vec<(Option<task::Id>, Frame)>> = const { RefCell::new(Vec::new()) };
}

/// What one running call holds.
#[derive(Default)]
pub(crate) struct Frame {
    /// The keys that this call took from the store.
    pub(crate) own: Option<Ownership>,
    /// Boxed, since most calls do not re-enter.
    nesting: Option<Box<Nesting>>,
}

#[derive(Default)]
struct Nesting {
    /// The keys that this call re-entered, in key order.
    reentered: Vec<(Arc<Turn>, Ownership)>,
}

/// A key that an enclosing call holds, before the nested call has had its turn.
pub(crate) struct Reentry {
    turn: Turn,
    ownership: Ownership,
}

impl Reentry {
    pub(crate) fn key(&self) -> &str {
        &self.turn.key
    }

    pub(crate) fn fence(&self) -> u64 {
        self.ownership.hold.fence_of(self.key()).unwrap_or_default()
    }

    /// Waits until the calls that run beside this one allow it.
    pub(crate) async fn take_turn(&mut self) {
        self.turn.take().await;
    }
}

impl Frame {
    /// A second use of all that the call of `lease` has, unless that call is over.
    pub(crate) fn borrowing<K>(lease: &Lease<K>) -> Option<Self> {
        let mut frame = Self::default();
        if let Some(own) = lease.own() {
            frame.own = Some(Ownership::borrow(own)?);
        }
        for ReenteredKey { turn, hold, .. } in lease.reentered.iter().flat_map(|it| &it.keys) {
            let entry = (turn.upgrade()?, Ownership::borrow(hold)?);
            frame.nesting.get_or_insert_default().reentered.push(entry);
        }
        Some(frame)
    }

    /// What a lease needs, to lend the keys that this call re-entered.
    pub(crate) fn view(&self) -> Option<Arc<Reentered>> {
        let keys = self.nesting.as_ref()?.reentered.iter().map(|(turn, ownership)| ReenteredKey {
            key: turn.key.clone(),
            turn: Arc::downgrade(turn),
            hold: Arc::clone(&ownership.hold),
        });
        Some(Arc::new(Reentered { has_own: self.own.is_some(), keys: keys.collect() }))
    }

    /// Each hold once.
    pub(crate) fn holds(&self) -> Holds {
        let mut holds = Holds::default();
        for Ownership { hold, .. } in self.ownerships() {
            if !holds.0.iter().any(|listed| Arc::ptr_eq(listed, hold)) {
                holds.0.push(Arc::clone(hold));
            }
        }
        holds
    }

    pub(crate) fn loss(&self) -> Option<Loss> {
        let now = self.ownerships().next()?.hold.clock.now();
        self.ownerships().find_map(|ownership| ownership.hold.loss(now))
    }

    pub(crate) fn manager(&self) -> Option<&Arc<ManagerState>> {
        self.ownerships().next().map(|ownership| &ownership.manager)
    }

    /// Keys must be added in ascending order.
    pub(crate) fn add(&mut self, reentry: Reentry) {
        self.nesting
            .get_or_insert_default()
            .reentered
            .push((Arc::new(reentry.turn), reentry.ownership));
    }

    pub(crate) fn reentered(&self) -> impl Iterator<Item = &Ownership> {
        self.nesting.iter().flat_map(|nesting| &nesting.reentered).map(|(_, ownership)| ownership)
    }

    pub(crate) fn ownerships(&self) -> impl Iterator<Item = &Ownership> {
        self.own.iter().chain(self.reentered())
    }

    pub(crate) fn ownerships_mut(&mut self) -> impl Iterator<Item = &mut Ownership> {
        let reentered = self.nesting.iter_mut().flat_map(|nesting| &mut nesting.reentered);
        self.own.iter_mut().chain(reentered.map(|(_, ownership)| ownership))
    }

    /// Runs `poll` with this frame on the chain.
    pub(crate) fn enclose<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        let locked = self.own.is_some() || self.nesting.is_some();
        CHAIN.with_borrow_mut(|chain| chain.push((task::try_id(), std::mem::take(self))));
        let _restore = DropGuard::new(self, |this| {
            if let Some((_, frame)) = CHAIN.with_borrow_mut(Vec::pop) {
                *this = frame;
            }
        });
        stealing::marked(|| if locked { in_body::as_body(poll) } else { poll() })
    }

    fn belongs_to(&self, manager: &Arc<ManagerState>) -> bool {
        self.manager().is_some_and(|own| Arc::ptr_eq(own, manager))
    }

    fn holder_of(&self, key: &str) -> Option<(&Ownership, Option<&Arc<Turn>>)> {
        if let Some(own) = self.own.as_ref().filter(|own| own.hold.fence_of(key).is_some()) {
            return Some((own, None));
        }
        let reentered = &self.nesting.as_ref()?.reentered;
        let (turn, ownership) =
            &reentered[reentered.binary_search_by(|(turn, _)| turn.key.as_str().cmp(key)).ok()?];
        Some((ownership, Some(turn)))
    }

    /// `depth` counts the bodies from the caller up to this frame.
    fn reenter(&self, key: &str, wanted: Mode, depth: usize) -> Option<Result<Reentry, LockError>> {
        let (ownership, above) = self.holder_of(key)?;
        let held = ownership.hold.options.mode;
        let fits = match (held, wanted) {
            (_, Mode::Observer) => false,
            (Mode::Exclusive, _) | (Mode::Permits(_), Mode::Permits(_)) => true,
            _ => held == wanted,
        };
        let descent = if held == Mode::Shared { Descent::Nested } else { stealing::descent(depth) };
        match (fits, descent) {
            (true, Descent::Nested) => {}
            (true, Descent::Unknown) => return Some(Err(LockError::invalid(key, UNKNOWN_DESCENT))),
            _ => return Some(Err(LockError::deadlock(key, held, wanted))),
        }
        let turn = match above {
            Some(above) => Turn::under(above, wanted),
            None => Turn::at(ownership.hold.turnstile(key), key, wanted),
        };
        Some(Ok(Reentry { turn, ownership: ownership.lend() }))
    }
}

/// Visits the enclosing calls on `manager`, innermost first, each with its depth.
fn with_enclosing<T>(
    manager: &Arc<ManagerState>,
    visit: impl FnOnce(&mut dyn Iterator<Item = (&Frame, usize)>) -> T,
) -> T {
    CHAIN.with_borrow(|chain| {
        visit(&mut chain.iter().rev().zip(1..).filter_map(|((task, frame), depth)| {
            (*task == task::try_id() && frame.belongs_to(manager)).then_some((frame, depth))
        }))
    })
}

pub(crate) fn is_nested(manager: &Arc<ManagerState>) -> bool {
    with_enclosing(manager, |frames| frames.next().is_some())
}

/// How many of `manager`'s holds the caller runs under. One that is lent is in several frames.
pub(crate) fn enclosing_holds(manager: &Arc<ManagerState>) -> usize {
    with_enclosing(manager, |frames| {
        let ownerships = frames.flat_map(|(frame, _)| frame.ownerships());
        ownerships.map(|it| Arc::as_ptr(&it.hold)).collect::<HashSet<_>>().len()
    })
}

/// Re-enters `key`, if an enclosing call holds it.
pub(crate) fn reenter(
    manager: &Arc<ManagerState>,
    key: &str,
    mode: Mode,
) -> Result<Option<Reentry>, LockError> {
    with_enclosing(manager, |frames| {
        frames.filter_map(|(frame, depth)| frame.reenter(key, mode, depth)).next()
    })
    .transpose()
}
