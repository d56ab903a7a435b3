//! Starts the renewals that are due, in waves that keep pace with the store's answers.
//!
//! Started all at once, a large burst would outlast its patience in the backend's queue, be sent
//! again, and never catch up. Here it costs little while it waits, and short leases pass it.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::{JoinError, JoinSet};

use crate::lease::{Hold, RenewalRound};
use crate::time::{Clock, Tick};

/// The most renewals that start together.
pub(super) const WAVE: usize = 256;

/// As many unanswered renewals as keep a distant store busy.
const WINDOW: usize = 128 * WAVE;

/// How long the store must have been silent for another wave to start. One always does, since the
/// renewals that are unanswered may all be a dead shard's.
fn pause(unanswered: usize) -> Duration {
    match unanswered {
        ..WAVE => Duration::ZERO,
        WAVE..WINDOW => Duration::from_millis(1),
        WINDOW.. => Duration::from_millis(20),
    }
}

/// The greatest is the one whose lease ends first.
struct Due {
    deadline: Tick,
    hold: Arc<Hold>,
    round: RenewalRound,
}

impl Ord for Due {
    fn cmp(&self, other: &Self) -> Ordering {
        other.deadline.cmp(&self.deadline)
    }
}

impl PartialOrd for Due {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Due {
    fn eq(&self, other: &Self) -> bool {
        self.deadline == other.deadline
    }
}

impl Eq for Due {}

pub(super) struct Waves {
    waiting: BinaryHeap<Due>,
    /// Each renewal is a task, so a backend that panics cannot keep a lapsed body running. One that
    /// succeeds gives its number.
    tasks: JoinSet<Option<u64>>,
    started: u64,
    /// The highest such number. Any lower one that is still unanswered has been overtaken, and so
    /// is in nobody's way.
    answered: u64,
    /// When the latest wave started or the latest answer came.
    silent_since: Tick,
}

impl Waves {
    pub(super) fn new() -> Self {
        let (waiting, tasks) = (BinaryHeap::new(), JoinSet::new());
        Self { waiting, tasks, started: 0, answered: 0, silent_since: Tick::LONG_AGO }
    }

    pub(super) fn add(&mut self, hold: Arc<Hold>, round: RenewalRound, now: Tick) {
        self.waiting.push(Due { deadline: now + hold.remaining(now), hold, round });
    }

    /// Starts a wave, if it is time for one. `renew` says whether it succeeded.
    pub(super) fn start<Renewing>(
        &mut self,
        now: Tick,
        renew: impl Fn(Arc<Hold>, RenewalRound) -> Renewing,
    ) where
        Renewing: Future<Output = bool> + Send + 'static,
    {
        self.reap(now);
        if now < self.next_wave() {
            return;
        }
        self.silent_since = now;
        let waiting = std::iter::from_fn(|| self.waiting.pop());
        for Due { hold, round, .. } in waiting.filter(|due| due.hold.loss(now).is_none()).take(WAVE)
        {
            self.started += 1;
            let (number, renewing) = (self.started, renew(hold, round));
            self.tasks.spawn(renewing.map(move |renewed| renewed.then_some(number)));
        }
        if self.waiting.is_empty() {
            self.waiting.shrink_to(WAVE);
        }
    }

    /// Ends when it is time for the next wave.
    pub(super) async fn ready(&mut self, clock: Clock) {
        while self.waiting.is_empty() || clock.now() < self.next_wave() {
            let next_wave = self.next_wave();
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => self.note(ended, clock.now()),
                () = clock.sleep_until(next_wave) => {}
            }
            self.reap(clock.now());
        }
    }

    fn next_wave(&self) -> Tick {
        let unanswered = self.tasks.len().min((self.started - self.answered) as usize);
        if self.waiting.is_empty() { Tick::NEVER } else { self.silent_since + pause(unanswered) }
    }

    fn reap(&mut self, now: Tick) {
        while let Some(ended) = self.tasks.try_join_next() {
            self.note(ended, now);
        }
    }

    fn note(&mut self, ended: Result<Option<u64>, JoinError>, now: Tick) {
        if let Ok(Some(number)) = ended {
            (self.answered, self.silent_since) = (self.answered.max(number), now);
        }
    }
}
