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

use crate::batch::random_id;
use crate::decision::{Decision, Draft, decide};
use crate::desk::{Desk, Job, Reach};
use crate::general::{Errand, Load, Reserve, Save, Snapshot, Swap};
use crate::link::USUAL_PATIENCE;
use crate::record::Record;

/// A client that is outrun this often reserves a turn, or a distant one would never win a race.
const RACES: u32 = 3;
const SHORTEST_TURN: Duration = Duration::from_millis(10);
/// The most that a client which freezes during its turn can delay the others.
const LONGEST_TURN: Duration = Duration::from_millis(500);

/// Between looks at a row that is pinned, reserved, or watched on behalf of waiters.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Keeper {
    desk: Arc<Desk>,
    key: Arc<str>,
    inbox: UnboundedReceiver<Job>,
    jobs: Vec<Job>,
    /// Waiters that the keeper looks out for, because no notification will reach them.
    watched: Vec<(OwnerToken, u64)>,
    races_lost: u32,
    round_took: Duration,
    /// The highest token seen among the holders, and since when.
    progress: (Option<u64>, Instant),
}

enum Round {
    Done,
    Outrun,
    /// The key has no row to swap.
    Rowless,
    /// Another client has the turn.
    Reserved,
    Pinned,
}

impl Keeper {
    pub(crate) fn new(desk: Arc<Desk>, key: Arc<str>, inbox: UnboundedReceiver<Job>) -> Self {
        Self {
            desk,
            key,
            inbox,
            jobs: Vec::new(),
            watched: Vec::new(),
            races_lost: 0,
            round_took: Duration::ZERO,
            progress: (None, Instant::now()),
        }
    }

    pub(crate) async fn run(mut self) {
        loop {
            self.gather();
            if self.jobs.is_empty() {
                self.races_lost = 0;
                if !self.watched.is_empty() {
                    self.desk.listener.want();
                    self.pause().await;
                } else if self.desk.dismiss(&self.key, &self.inbox) {
                    return;
                }
                self.gather();
            }
            let jobs = std::mem::take(&mut self.jobs);
            match self.serve(jobs).await {
                Round::Done => self.races_lost = 0,
                Round::Outrun => self.races_lost += 1,
                Round::Rowless => self.races_lost = RACES,
                Round::Reserved => {
                    self.races_lost += 1;
                    self.pause().await;
                }
                Round::Pinned => {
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

    /// Answers `jobs`, or puts them back for another round.
    async fn serve(&mut self, mut jobs: Vec<Job>) -> Round {
        let outcome = match self.round(&mut jobs).await {
            Ok(Round::Done) => Ok(()),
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
        Round::Done
    }

    async fn round(&mut self, jobs: &mut [Job]) -> Result<Round, BackendError> {
        let patience = jobs.iter().map(|job| job.patience).min().unwrap_or(USUAL_PATIENCE);
        let errand = Errand { key: Arc::clone(&self.key), patience };
        let turn = self.reserve(&errand).await.map_err(BackendError::without_effect)?;
        let began = Instant::now();
        let snapshot = self
            .desk
            .loads
            .call(Load(errand.clone()))
            .await
            .map_err(BackendError::without_effect)?;
        self.round_took = began.elapsed();
        let record = Record::read(&snapshot.columns)?;
        self.observe(&record);

        let apply = |draft: &mut Draft<'_>| {
            jobs.iter_mut().for_each(|job| job.call.apply(draft));
        };
        let Decision { mut change, handoffs, unreachable } =
            decide(&snapshot, record, self.desk.route(), apply);
        if !self.desk.database.trusts_handoffs() {
            // Their processes may not know yet. They find out when they next ask.
            change.notices.clear();
        }
        let our_turn = turn.is_some() && snapshot.revision == turn;
        // A turn is ended by a write, even one that changes nothing else.
        if our_turn || change.columns != snapshot.columns {
            let Some(expected) = snapshot.revision else { return Ok(Round::Rowless) };
            if !our_turn && is_reserved(&snapshot) {
                return Ok(Round::Reserved);
            }
            match self.desk.saves.call(Save { errand, expected, change }).await {
                Ok(Swap::Saved) => {
                    handoffs.iter().for_each(|one| self.desk.database.hand_off(*one))
                }
                Ok(Swap::Outrun) => return Ok(Round::Outrun),
                Ok(Swap::Pinned) => return Ok(Round::Pinned),
                Err(error) => {
                    handoffs.iter().for_each(|one| self.desk.database.notices.nudge(one.owner));
                    return Err(error);
                }
            }
        }
        self.watched = unreachable;
        Ok(Round::Done)
    }

    /// Gives the revision that the row will have if the turn is ours.
    async fn reserve(&self, errand: &Errand) -> Result<Option<i64>, BackendError> {
        if self.races_lost < RACES {
            return Ok(None);
        }
        // A turn spans two round trips. It grows with each one that proved too short.
        let length = (self.round_took * self.races_lost + SHORTEST_TURN).min(LONGEST_TURN);
        let revision = random_id();
        self.desk.reservations.call(Reserve { errand: errand.clone(), revision, length }).await?;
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
                    self.desk.database.hand_off(Handoff { owner, ticket, fence });
                }
                None => self.desk.database.notices.nudge(owner),
            }
        }
    }
}

/// A longer turn than any client takes means that the server's clock was set back.
fn is_reserved(snapshot: &Snapshot) -> bool {
    !snapshot.turn_left.is_zero() && snapshot.turn_left <= LONGEST_TURN
}
