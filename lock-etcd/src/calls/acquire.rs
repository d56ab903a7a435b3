//! Takes a free lock in one write. Otherwise it joins the queue, and confirms its turn with another.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{OptionFuture, try_join};
use lock_core::backend::{Acquisition, Claim, Predecessor, Priority};
use lock_core::{BackendError, Mode};

use super::client::{Client, MOST_STEPS, unsettled};
use crate::format::entry::Entry;
use crate::format::layout::Lock;
use crate::format::queue::Queue;
use crate::format::record::{Offer, Record, Stage};
use crate::store::claims::Recall;
use crate::store::request::{Action, Change, Outcome, Request};
use crate::store::terms::Term;

/// A take has rank 0, so that it comes before the waiters of its own transaction.
static NEXT_RANK: AtomicU64 = AtomicU64::new(1);

/// A queue this long will not have drained by now, and to test that costs etcd a read of all of it.
const CROWD: usize = 16;

/// Waiters draw their names from at least this many.
const LEAST_SLOTS: usize = 256;

type Step = Result<ControlFlow<Acquisition>, BackendError>;

struct Attempt<'a> {
    client: &'a Client,
    claim: &'a Claim,
    lock: Lock,
    own: Option<Arc<Entry>>,
    /// The queue as this attempt's last request found it.
    queue: Option<Arc<Queue>>,
    /// This attempt wrote `own`.
    wrote: bool,
    /// It has written at all, so that a later failure does not mean that nothing happened.
    had_effect: bool,
    /// An earlier attempt had no answer, and may yet leave an entry.
    unsure: bool,
    /// Entries that it has failed to create.
    misses: u32,
}

impl Client {
    pub(crate) async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        claim.hold_back();
        let lock = self.common.layout.lock(claim.key());
        let mut attempt = Attempt {
            client: self,
            claim,
            lock,
            own: None,
            queue: None,
            wrote: false,
            had_effect: false,
            unsure: false,
            misses: 0,
        };
        let answer = attempt.run().await;
        if answer.is_ok() && attempt.own.is_none() {
            self.common.claims.forget(claim.owner());
        }
        answer.map_err(|error| if attempt.had_effect { error.with_effect() } else { error })
    }
}

impl Attempt<'_> {
    async fn run(&mut self) -> Result<Acquisition, BackendError> {
        match self.client.common.claims.recall(self.claim) {
            Recall::New => {}
            Recall::Had(entry) if entry.stage() != Some(Stage::Revoked) => self.own = Some(entry),
            _ => {
                self.unsure = true;
                self.read().await?;
            }
        }
        for _ in 0..MOST_STEPS {
            let step = match (self.own.clone(), self.claim.predecessor()) {
                (Some(own), _) => self.go_on_from(&own).await?,
                (None, Some(predecessor)) => self.adopt(predecessor).await?,
                (None, None) => self.enter().await?,
            };
            if let Break(answer) = step {
                return Ok(answer);
            }
        }
        Err(unsettled())
    }

    async fn enter(&mut self) -> Step {
        let (mode, place) = (self.claim.mode(), self.claim.place());
        let fits = self.queue.as_ref().map(|queue| queue.admits_newcomer(mode));
        match (mode, fits, place) {
            (Mode::Observer, None, _) => return self.read().await.map(Continue),
            (Mode::Observer, Some(true), _) => return Ok(Break(Acquisition::Vacant)),
            (_, Some(false), None) => return Ok(Break(Acquisition::Busy)),
            _ => {}
        }
        let length = self.known_length();
        let takes = mode != Mode::Observer && (length < CROWD || place.is_none());
        // A place needs a lease of its own, which a lone caller is spared.
        let joins = match place {
            Some(place) => {
                !takes || self.misses > 0 || self.client.leases.has(Term::at_least(place))
            }
            None => fits == Some(true),
        };
        let holder = takes.then(async || {
            let record = Record::new(self.claim, Stage::Active, 0);
            Ok(Entry::new(self.lock.slot(0), record, self.lease(self.claim.lease()).await?))
        });
        let waiter = joins.then(async || {
            let (lease, offer) = self.place_and_offer().await?;
            let record = Record::new(self.claim, Stage::Waiting, NEXT_RANK.fetch_add(1, Relaxed));
            Ok(Entry::new(self.free_slot(length), Record { offer, ..record }, lease))
        });
        let (take, waiter) = try_join(maybe(holder), maybe(waiter)).await?;
        let change = waiter.map(|new| Change { old: None, new: Some(new) });
        // A writer that must wait learns the rest from its watch, as does anyone in a crowd.
        let watches = mode == Mode::Exclusive || (!takes && self.client.watches.keep(&self.lock));
        let lists = !watches || place.is_none() || self.misses > 1 || self.unsure;
        let written = self.send(Action { take, change, hand_off: None }, lists).await?;
        self.misses += u32::from(!written);
        Ok(Continue(()))
    }

    async fn adopt(&mut self, Predecessor { owner, fence }: Predecessor) -> Step {
        let Some(queue) = self.queue.clone() else { return self.read().await.map(Continue) };
        let expected = (Some(owner), Some(Stage::Active), Some(fence), self.claim.mode());
        let found =
            queue.entries().find(|it| (it.owner(), it.stage(), it.token(), it.mode()) == expected);
        let Some(old) = found else { return Ok(Break(Acquisition::Busy)) };
        let new = old.changed(self.lease(self.claim.lease()).await?, |record| {
            *record = Record::new(self.claim, Stage::Active, record.rank);
        });
        self.send(Action::replace(&Arc::new(old.clone()), Some(new)), false).await?;
        Ok(Continue(()))
    }

    async fn go_on_from(&mut self, own: &Arc<Entry>) -> Step {
        match (own.stage(), own.token()) {
            (Some(Stage::Waiting), _) => self.wait(own).await,
            (Some(Stage::Active), Some(fence)) if self.wrote => {
                Ok(Break(Acquisition::Granted { fence }))
            }
            (Some(Stage::Active), _) => {
                let restarted = own.changed(self.lease(self.claim.lease()).await?, |_| {});
                self.replace(own, Some(restarted), false).await
            }
            _ => Ok(Break(Acquisition::Busy)),
        }
    }

    async fn wait(&mut self, own: &Arc<Entry>) -> Step {
        let watches = &self.client.watches;
        let read = self.queue.as_ref().map(|queue| queue.admits(own));
        let watched = watches.admits(&self.lock, own);
        let admitted = read == Some(true) || watched == Some(true);
        let observes = self.claim.mode() == Mode::Observer;
        if self.queue.as_ref().is_some_and(|queue| queue.len() >= CROWD) {
            watches.keep(&self.lock);
        }
        if admitted && !observes {
            let granted = own.granted(self.lease(self.claim.lease()).await?);
            return self.replace(own, Some(granted), false).await;
        }
        match self.claim.place() {
            Some(_) if !admitted && self.wrote => {
                let notified = watches.keep(&self.lock);
                Ok(Break(Acquisition::Queued { ticket: own.created as u64, notified }))
            }
            Some(_) if !admitted => {
                let (lease, offer) = self.place_and_offer().await?;
                let kept = own.changed(lease, |record| record.offer = offer);
                // A watch that has not shown the last write is not relied on.
                self.replace(own, Some(kept), watched.is_none()).await
            }
            None if !admitted && read.is_none() => self.read().await.map(Continue),
            _ => Ok(match self.send(Action::replace(own, None), false).await? {
                true if admitted => Break(Acquisition::Vacant),
                true => Break(Acquisition::Busy),
                false => Continue(()),
            }),
        }
    }

    async fn replace(&mut self, own: &Arc<Entry>, new: Option<Entry>, lists: bool) -> Step {
        self.send(Action::replace(own, new), lists).await.map(|_| Continue(()))
    }

    /// Says whether it wrote.
    async fn send(&mut self, action: Action, lists: bool) -> Result<bool, BackendError> {
        let (claim, lock) = (self.claim, self.lock.clone());
        if self.own.is_none() {
            self.client.common.claims.doubt(claim.owner());
        }
        let acquirer = Some(claim.clone());
        let request = Request { lock, action, lists, patience: claim.patience(), acquirer };
        let answer = self.client.exchange.send(self.priority(), request).await?;
        let (wrote, own) = match answer.outcome {
            Outcome::Done(own) => (true, own),
            Outcome::Missed(found) => (false, found),
        };
        let earlier =
            answer.queue.as_deref().filter(|_| self.unsure).and_then(|it| self.first_own(it));
        let earlier = earlier.filter(|it| own.as_ref().is_none_or(|own| own.name != it.name));
        (self.queue, self.wrote) = (answer.queue, wrote && earlier.is_none());
        self.had_effect |= wrote;
        self.set_own(earlier.or(own));
        Ok(wrote)
    }

    async fn read(&mut self) -> Result<(), BackendError> {
        let queue =
            self.client.exchange.list(self.priority(), &self.lock, self.claim.patience()).await?;
        self.set_own(self.first_own(&queue));
        (self.queue, self.wrote) = (Some(queue), false);
        Ok(())
    }

    fn first_own(&self, queue: &Queue) -> Option<Arc<Entry>> {
        queue.entries().find(|it| it.owner() == Some(self.claim.owner())).cloned().map(Arc::new)
    }

    fn set_own(&mut self, entry: Option<Arc<Entry>>) {
        self.own = entry.filter(|entry| entry.owner() == Some(self.claim.owner()));
        self.own.iter().for_each(|own| _ = self.client.common.claims.note(own));
    }

    fn priority(&self) -> Priority {
        if self.own.is_some() { Priority::Waiter } else { Priority::of(self.claim) }
    }

    async fn lease(&self, length: Duration) -> Result<i64, BackendError> {
        self.client.leases.get(Term::at_least(length), self.claim.patience()).await
    }

    /// The lease of a place, and the offer that lets a leaving holder hand over a whole one.
    async fn place_and_offer(&self) -> Result<(i64, Option<Offer>), BackendError> {
        let (claim, good_for) = (self.claim, self.claim.alive_for());
        let offers = !good_for.is_zero() && claim.mode() != Mode::Observer;
        let offer = offers.then(async || {
            let lease =
                self.client.leases.get_in_case(Term::at_least(claim.lease()), claim.patience());
            Ok(Offer { lease: lease.await?, good_for })
        });
        try_join(self.lease(claim.place().unwrap_or(claim.ttl())), maybe(offer)).await
    }

    fn known_length(&self) -> usize {
        let watched = || self.client.watches.look(&self.lock, Queue::len);
        self.queue.as_deref().map(Queue::len).or_else(watched).unwrap_or(0)
    }

    /// A name that is probably free. The choice widens with each miss, as in a burst of waiters.
    fn free_slot(&self, length: usize) -> bytes::Bytes {
        let slots = (LEAST_SLOTS.max(length * 4) as u64) << (2 * self.misses.saturating_sub(1));
        let draw = || self.lock.slot(fastrand::u64(1..=slots));
        let unused = |queue: &Queue| (0..8).map(|_| draw()).find(|name| !queue.has_name(name));
        self.client.watches.look(&self.lock, unused).flatten().unwrap_or_else(draw)
    }
}

async fn maybe<T>(
    work: Option<impl Future<Output = Result<T, BackendError>>>,
) -> Result<Option<T>, BackendError> {
    OptionFuture::from(work).await.transpose()
}
