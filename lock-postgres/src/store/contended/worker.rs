//! Serves the calls on one contended key: loads its row, applies them all, and swaps it back.
//!
//! No row lock outlasts a statement, so a client that freezes between the steps stalls nobody.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use lock_core::backend::admission::Entry;
use lock_core::backend::{Handoff, OwnerToken};
use lock_core::{BackendError, HolderState};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout};

use super::decision::{Decision, Draft, decide};
use super::job::{Job, Reach};
use super::state::ContendedKeys;
use super::swap::{KeyRequest, Load, Reserve, Save, Snapshot, Swap};
use crate::server::pool::USUAL_PATIENCE;
use crate::store::batch::random_id;
use crate::store::record::Record;

/// A client that is outrun this often reserves a turn, or a distant one would never win a race.
const RACES: u32 = 3;
const SHORTEST_TURN: Duration = Duration::from_millis(10);
/// The most that a client which freezes during its turn can delay the others.
const LONGEST_TURN: Duration = Duration::from_millis(500);

/// Between looks at a row that is pinned, reserved, or watched on behalf of waiters.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Worker {
    contended: Arc<ContendedKeys>,
    key: Arc<str>,
    inbox: UnboundedReceiver<Job>,
    jobs: Vec<Job>,
    /// Waiters that the worker looks out for, because no notification will reach them.
    watched: Vec<(OwnerToken, u64)>,
    races_lost: u32,
    load_took: Duration,
    /// The highest token seen among the holders, and since when.
    progress: (Option<u64>, Instant),
}

enum Attempt {
    Done,
    Outrun,
    /// The key has no row to swap.
    Rowless,
    /// Another client has the turn.
    Reserved,
    Pinned,
}

impl Worker {
    pub(crate) fn new(
        contended: Arc<ContendedKeys>,
        key: Arc<str>,
        inbox: UnboundedReceiver<Job>,
    ) -> Self {
        Self {
            contended,
            key,
            inbox,
            jobs: Vec::new(),
            watched: Vec::new(),
            races_lost: 0,
            load_took: Duration::ZERO,
            progress: (None, Instant::now()),
        }
    }

    pub(crate) async fn run(mut self) {
        loop {
            self.gather();
            if self.jobs.is_empty() {
                self.races_lost = 0;
                if !self.watched.is_empty() {
                    self.contended.listener.want();
                    self.pause().await;
                } else if self.contended.dismiss(&self.key, &self.inbox) {
                    return;
                }
                self.gather();
            }
            let jobs = std::mem::take(&mut self.jobs);
            match self.serve(jobs).await {
                Attempt::Done => self.races_lost = 0,
                Attempt::Outrun => self.races_lost += 1,
                Attempt::Rowless => self.races_lost = RACES,
                Attempt::Reserved => {
                    self.races_lost += 1;
                    self.pause().await;
                }
                Attempt::Pinned => {
                    self.races_lost = 0;
                    let renewals: Vec<Job> =
                        self.jobs.extract_if(.., |job| job.reach == Reach::OwnLease).collect();
                    if !renewals.is_empty() {
                        self.serve(renewals).await;
                    }
                    self.pause().await;
                }
            }
        }
    }

    /// Takes in new jobs, and drops those that nobody waits for any longer.
    fn gather(&mut self) {
        while let Ok(job) = self.inbox.try_recv() {
            self.jobs.push(job);
        }
        let over = |job: &mut Job| job.call.is_abandoned() || job.arrived.elapsed() > job.patience;
        for job in self.jobs.extract_if(.., over) {
            let message = "another transaction keeps this key's row in the lease table busy";
            job.call.finish(Err(BackendError::unavailable(message)));
        }
    }

    /// Grows while the key stands still. A new job ends it.
    async fn pause(&mut self) {
        let length = (self.progress.1.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.jobs.extend(timeout(length, self.inbox.recv()).await.ok().flatten());
    }

    /// Answers `jobs`, or puts them back for another attempt.
    async fn serve(&mut self, mut jobs: Vec<Job>) -> Attempt {
        let outcome = match self.attempt(&mut jobs).await {
            Ok(Attempt::Done) => Ok(()),
            Ok(unfinished) => {
                self.jobs.append(&mut jobs);
                return unfinished;
            }
            Err(error) => {
                // The waiters' own timers take over.
                self.watched.clear();
                Err(error)
            }
        };
        jobs.into_iter().for_each(|job| job.call.finish(outcome.clone()));
        Attempt::Done
    }

    async fn attempt(&mut self, jobs: &mut [Job]) -> Result<Attempt, BackendError> {
        let patience = jobs.iter().map(|job| job.patience).min().unwrap_or(USUAL_PATIENCE);
        let request = KeyRequest { key: Arc::clone(&self.key), patience };
        let turn = self.reserve(&request).await.map_err(BackendError::without_effect)?;
        let began = Instant::now();
        let snapshot = self
            .contended
            .loads
            .call(Load(request.clone()))
            .await
            .map_err(BackendError::without_effect)?;
        self.load_took = began.elapsed();
        let record = Record::read(&snapshot.columns)?;
        self.observe(&record);

        let apply = |draft: &mut Draft<'_>| {
            jobs.iter_mut().for_each(|job| job.call.apply(draft));
        };
        let Decision { mut change, handoffs, unreachable } =
            decide(&snapshot, record, self.contended.route(), apply);
        if !self.contended.database.trusts_handoffs() {
            // Their processes may not know yet. They find out when they next ask.
            change.notices.clear();
        }
        let our_turn = turn.is_some() && snapshot.revision == turn;
        // A turn is ended by a write, even one that changes nothing else.
        if our_turn || change.columns != snapshot.columns {
            let Some(expected) = snapshot.revision else { return Ok(Attempt::Rowless) };
            if !our_turn && is_reserved(&snapshot) {
                return Ok(Attempt::Reserved);
            }
            match self.contended.saves.call(Save { request, expected, change }).await {
                Ok(Swap::Saved) => {
                    handoffs.iter().for_each(|one| self.contended.database.hand_off(*one))
                }
                Ok(Swap::Outrun) => return Ok(Attempt::Outrun),
                Ok(Swap::Pinned) => return Ok(Attempt::Pinned),
                Err(error) => {
                    handoffs
                        .iter()
                        .for_each(|one| self.contended.database.notices.nudge(one.owner));
                    return Err(error);
                }
            }
        }
        self.watched = unreachable;
        Ok(Attempt::Done)
    }

    /// Gives the revision that the row will have if the turn is ours.
    async fn reserve(&self, request: &KeyRequest) -> Result<Option<i64>, BackendError> {
        if self.races_lost < RACES {
            return Ok(None);
        }
        // A turn spans two round trips. It grows with each one that proved too short.
        let length = (self.load_took * self.races_lost + SHORTEST_TURN).min(LONGEST_TURN);
        let revision = random_id();
        self.contended
            .reservations
            .call(Reserve { request: request.clone(), revision, length })
            .await?;
        Ok(Some(revision))
    }

    /// Notes whether the key has changed hands, and wakes the watched waiters that were served.
    fn observe(&mut self, record: &Record) {
        let newest = record.state.holders().map(|holder| holder.number).max();
        if newest != self.progress.0 {
            self.progress = (newest, Instant::now());
        }
        let waiting: HashSet<_> = record.state.waiters().map(|waiter| waiter.owner).collect();
        for (owner, ticket) in self.watched.extract_if(.., |(owner, _)| !waiting.contains(owner)) {
            match record.state.holder(owner).filter(|holder| holder.state == HolderState::Active) {
                // A grant is visible only once it is durable.
                Some(&Entry { number: fence, .. }) => {
                    self.contended.database.hand_off(Handoff { owner, ticket, fence });
                }
                None => self.contended.database.notices.nudge(owner),
            }
        }
    }
}

/// A longer turn than any client takes means that the server's clock was set back.
fn is_reserved(snapshot: &Snapshot) -> bool {
    !snapshot.turn_left.is_zero() && snapshot.turn_left <= LONGEST_TURN
}
