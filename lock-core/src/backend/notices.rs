//! How a backend wakes waiters and alerts holders.

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::owner::OwnerToken;
use super::sweeper::Sweeper;
use crate::time::rules::PLACE_REFRESH;
use parking_lot::Mutex;

const KEPT_WHEN_IDLE: usize = 1024;

/// A queued claim's turn has come: it holds the key, for its lease or for what is left of its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handoff {
    /// The claim that was served.
    pub owner: OwnerToken,
    /// The place that it had. A late notice about an earlier place is told apart by this.
    pub ticket: u64,
    /// The grant's fencing token.
    pub fence: u64,
}

/// Carries news from one backend to the managers that use it. Clones share their listeners.
///
/// Notices may be lost, late or repeated: waiters also ask again on a timer.
#[derive(Clone, Debug, Default)]
pub struct Notices(Arc<Board>);

#[derive(Debug, Default)]
struct Board {
    slots: Mutex<Slots>,
    holders: Mutex<Vec<Weak<dyn Holders>>>,
}

/// What holders must do about a store that may have lost their leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Renew now. A lease that cannot be renewed runs to its end.
    Check,
    /// Renew now, and stop unless that is confirmed within this time.
    ConfirmWithin(Duration),
    /// Stop: the store is known to have lost them.
    Lost,
}

/// Says which keys a doubt is about.
pub(crate) type KeyFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// One manager's holders.
pub(crate) trait Holders: Send + Sync {
    fn doubt(&self, doubt: Doubt, keys: &KeyFilter);
}

/// A waiter opens its mailbox only once it has been told to wait, which spares other calls the
/// mutex. A notice can overtake that answer, so one for an unknown owner is kept for a while.
#[derive(Debug, Default)]
struct Slots {
    by_owner: FxHashMap<OwnerToken, Slot>,
    sweeper: Sweeper,
}

impl Slots {
    fn keep_early(&mut self, owner: OwnerToken, notice: Notice) {
        let now = Instant::now();
        // By then its owner would have asked the store again.
        let is_live = |slot: &Slot| slot.early.is_none_or(|posted| now - posted < PLACE_REFRESH);
        self.sweeper.sweep(&mut self.by_owner, is_live);
        self.by_owner.insert(owner, Slot { notice: Some(notice), waker: None, early: Some(now) });
    }
}

#[derive(Debug, Default)]
struct Slot {
    notice: Option<Notice>,
    waker: Option<Waker>,
    /// When the notice came, while no mailbox is open for it.
    early: Option<Instant>,
}

impl Slot {
    fn fill(&mut self, notice: Notice) -> Option<Waker> {
        self.notice = Some(notice);
        self.waker.take()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Notice {
    /// Whether it came with the whole lease.
    Handoff(Handoff, bool),
    AskAgain,
}

impl Notices {
    /// A board that nobody listens to yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tells a waiter that the key is its own for what is left of its place. It asks the store for
    /// its whole lease before it starts.
    pub fn hand_off(&self, handoff: Handoff) {
        self.post(handoff.owner, Notice::Handoff(handoff, false));
    }

    /// Lets a waiter that was handed its whole lease start without asking the store. Only for a
    /// grant that is as safe as the answer to an `acquire` would be.
    pub fn hand_off_in_full(&self, handoff: Handoff) {
        self.post(handoff.owner, Notice::Handoff(handoff, true));
    }

    /// Posts a hand-off in whichever of those two ways applies, if it is `trusted` as much as a
    /// grant. Otherwise it only makes the waiter ask.
    pub fn deliver(&self, handoff: Handoff, in_full: bool, trusted: bool) {
        let notice = if trusted { Notice::Handoff(handoff, in_full) } else { Notice::AskAgain };
        self.post(handoff.owner, notice);
    }

    /// Makes one waiter ask the store again now.
    pub fn nudge(&self, owner: OwnerToken) {
        self.post(owner, Notice::AskAgain);
    }

    /// Makes every waiter ask again, as after a gap in which notices may have been lost.
    pub fn nudge_all(&self) {
        let wakers: Vec<Waker> = self
            .0
            .slots
            .lock()
            .by_owner
            .values_mut()
            .filter_map(|slot| slot.fill(Notice::AskAgain))
            .collect();
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Makes every holder check its lease now, because the store may have lost data.
    pub fn doubt_leases(&self) {
        self.doubt(Doubt::Check, |_| true);
    }

    /// Makes the holders of one key check their leases now, as after a forced release.
    pub fn doubt_key(&self, key: &str) {
        let chosen = key.to_owned();
        self.doubt(Doubt::Check, move |key| key == chosen);
    }

    /// Tells the holders of the chosen keys. It has taken effect on all of them when it returns.
    pub fn doubt(&self, doubt: Doubt, keys: impl Fn(&str) -> bool + Send + Sync + 'static) {
        let keys: KeyFilter = Arc::new(keys);
        let managers: Vec<_> = self.0.holders.lock().iter().filter_map(Weak::upgrade).collect();
        managers.iter().for_each(|holders| holders.doubt(doubt, &keys));
    }

    /// Waits for a notice to `owner`, as its manager would, for testing a backend directly. It is
    /// `None` for a nudge.
    ///
    /// # Cancel safety
    /// A notice that has come and was not returned is lost.
    pub async fn next_for(&self, owner: OwnerToken) -> Option<Handoff> {
        match self.mailbox(owner).next().await {
            Notice::Handoff(handoff, _) => Some(handoff),
            Notice::AskAgain => None,
        }
    }

    fn post(&self, owner: OwnerToken, notice: Notice) {
        let mut slots = self.0.slots.lock();
        let Some(slot) = slots.by_owner.get_mut(&owner) else {
            return slots.keep_early(owner, notice);
        };
        let waker = slot.fill(notice);
        drop(slots);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub(crate) fn subscribe(&self, holders: Weak<dyn Holders>) {
        let mut all = self.0.holders.lock();
        all.retain(|known| known.strong_count() > 0);
        all.push(holders);
    }

    pub(crate) fn mailbox(&self, owner: OwnerToken) -> Mailbox<'_> {
        self.0.slots.lock().by_owner.entry(owner).or_default().early = None;
        Mailbox { board: &self.0, owner }
    }
}

/// One waiter's slot.
pub(crate) struct Mailbox<'a> {
    board: &'a Board,
    owner: OwnerToken,
}

impl Mailbox<'_> {
    pub(crate) async fn next(&self) -> Notice {
        poll_fn(|context| {
            let mut slots = self.board.slots.lock();
            let slot = slots.by_owner.entry(self.owner).or_default();
            if let Some(notice) = slot.notice.take() {
                return Poll::Ready(notice);
            }
            slot.waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await
    }
}

impl Drop for Mailbox<'_> {
    fn drop(&mut self) {
        let mut slots = self.board.slots.lock();
        let slot = slots.by_owner.remove(&self.owner);
        if slots.by_owner.len() < slots.by_owner.capacity() / 8 {
            slots.by_owner.shrink_to(KEPT_WHEN_IDLE);
        }
        // Dropping a waker can drop a task, and with it another mailbox.
        drop(slots);
        drop(slot);
    }
}
