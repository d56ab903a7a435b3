//! Re-entry by async call chain.
//!
//! While a locked body is being polled, its frame is on a thread-local stack. A call that is
//! first polled during that time is nested in it. Siblings and other tasks never see the frame.

mod turnstile;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use tokio::task;

use self::turnstile::{Pass, Turnstile};
use super::manager_state::ManagerState;
use super::ownership::Ownership;
use crate::backend::Mode;
use crate::error::LockError;
use crate::error::in_body;

thread_local! {
    /// The task id sets apart tasks of a `LocalSet` that runs inside a body.
    static CHAIN: RefCell<Vec<(Option<task::Id>, Frame)>> = const { RefCell::new(Vec::new()) };
}

/// What one running call holds.
#[derive(Default)]
pub(crate) struct Frame {
    /// The keys that this call took from the store.
    pub(crate) own: Option<Ownership>,
    /// Boxed, since most calls neither re-enter nor are re-entered.
    nesting: Option<Box<Nesting>>,
}

#[derive(Default)]
struct Nesting {
    /// The keys that this call re-entered, in key order.
    reentered: Vec<(Arc<Turn>, Ownership)>,
    /// Where the calls nested directly in this one take turns, by key.
    turnstiles: HashMap<String, Arc<Turnstile>>,
}

/// A nested call's right to run.
struct Turn {
    key: String,
    mode: Mode,
    turnstile: Arc<Turnstile>,
    /// The enclosing call's own turn. A nested future that outlives that call keeps it.
    above: Option<Arc<Turn>>,
    passes: Vec<Pass>,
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
        let turn = &mut self.turn;
        let shared = turn.mode == Mode::Shared;
        turn.passes.push(turn.turnstile.enter(shared).await);
        // A writer inside a reader must also see off the readers beside that one.
        let mut above = turn.above.as_deref().filter(|_| !shared);
        while let Some(reader) = above.filter(|turn| turn.mode == Mode::Shared) {
            turn.passes.push(reader.turnstile.upgrade().await);
            above = reader.above.as_deref();
        }
    }
}

impl Frame {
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
        struct Restore<'a>(&'a mut Frame);

        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                if let Some((_, frame)) = CHAIN.with_borrow_mut(Vec::pop) {
                    *self.0 = frame;
                }
            }
        }

        let locked = self.own.is_some() || self.nesting.is_some();
        CHAIN.with_borrow_mut(|chain| chain.push((task::try_id(), std::mem::take(self))));
        let _restore = Restore(self);
        if locked { in_body::as_body(poll) } else { poll() }
    }

    fn belongs_to(&self, manager: &Arc<ManagerState>) -> bool {
        self.ownerships().next().is_some_and(|ownership| Arc::ptr_eq(&ownership.manager, manager))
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

    fn reenter(&mut self, key: &str, wanted: Mode) -> Option<Result<Reentry, LockError>> {
        let (ownership, above) = self.holder_of(key)?;
        let held = ownership.hold.options.mode;
        if wanted == Mode::Observer || (held != Mode::Exclusive && held != wanted) {
            return Some(Err(LockError::deadlock(key, held, wanted)));
        }
        let (ownership, above) = (ownership.lend(), above.cloned());
        let turnstiles = &mut self.nesting.get_or_insert_default().turnstiles;
        let turnstile = turnstiles.entry(key.to_owned()).or_default();
        let turn = Turn {
            key: key.to_owned(),
            mode: wanted,
            turnstile: Arc::clone(turnstile),
            above,
            passes: Vec::new(),
        };
        Some(Ok(Reentry { turn, ownership }))
    }
}

/// Visits the enclosing calls on `manager`, innermost first.
fn with_enclosing<T>(
    manager: &Arc<ManagerState>,
    visit: impl FnOnce(&mut dyn Iterator<Item = &mut Frame>) -> T,
) -> T {
    CHAIN.with_borrow_mut(|chain| {
        let frames = chain.iter_mut().rev();
        let ours =
            frames.filter(|(task, frame)| *task == task::try_id() && frame.belongs_to(manager));
        visit(&mut ours.map(|(_, frame)| frame))
    })
}

/// How many enclosing calls took keys from `manager`'s store. `None` when the caller is not nested.
pub(crate) fn enclosing_holds(manager: &Arc<ManagerState>) -> Option<usize> {
    with_enclosing(manager, |frames| {
        frames.map(|frame| usize::from(frame.own.is_some())).reduce(|a, b| a + b)
    })
}

/// Re-enters `key`, if an enclosing call holds it.
pub(crate) fn reenter(
    manager: &Arc<ManagerState>,
    key: &str,
    mode: Mode,
) -> Result<Option<Reentry>, LockError> {
    with_enclosing(manager, |frames| frames.filter_map(|frame| frame.reenter(key, mode)).next())
        .transpose()
}
