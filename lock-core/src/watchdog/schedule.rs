//! The one timer structure: every hold, by when it next needs attention.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::backend::{Doubt, KeyFilter};
use crate::error::LossReason;
use crate::lease::Hold;
use crate::time::rules;
use crate::time::{AtomicTick, Clock, Tick};
use parking_lot::Mutex;

const SHARDS: usize = 16;

/// An index by key would cost every call something, for the sake of an error's text.
const MOST_SEARCHED: usize = 1024;

pub(super) struct Schedule {
    shards: [Shard; SHARDS],
    alarm_moved: Notify,
    patrol_every: Duration,
    last_patrol: AtomicTick,
}

/// Taken before a hold's own mutex, never after. Aligned so that no two share a cache line.
#[repr(align(128))]
struct Shard(Mutex<Timers>);

struct Timers {
    holds: BTreeMap<(Tick, usize), Arc<Hold>>,
    /// When the watchdog wakes. It stays put when a hold leaves, so a stream of short holds sets
    /// it once and never wakes the thread.
    alarm: Tick,
    patrol_at: Tick,
    /// Kept for the holds that were on their way here when it came.
    last_doubt: Option<LastDoubt>,
}

#[derive(Clone)]
struct LastDoubt {
    at: Tick,
    confirm_by: Tick,
    keys: KeyFilter,
}

impl LastDoubt {
    /// A mere check must not hide a recent demand from the holds that crossed with that.
    fn after(self, earlier: Option<&Self>) -> Self {
        let stands =
            |it: &&Self| it.confirm_by < self.confirm_by && self.at < it.confirm_by + rules::PLACE;
        match earlier.filter(|_| self.confirm_by == Tick::NEVER).filter(stands) {
            Some(earlier) => Self { at: self.at, ..earlier.clone() },
            None => self,
        }
    }

    /// Such a hold may date from just after the loss, so it is given time to show that.
    fn catch_up_with(&self, hold: &Hold) {
        let confirm_by = match hold.position(&*self.keys) {
            Some(_) => self.confirm_by.max(hold.clock.now() + rules::CONFIRM_CROSSED),
            None => Tick::NEVER,
        };
        hold.doubt(confirm_by);
    }
}

fn slot(hold: &Arc<Hold>, at: Tick) -> (Tick, usize) {
    (at, Arc::as_ptr(hold).addr())
}

impl Timers {
    fn place(&mut self, hold: &Arc<Hold>) -> Tick {
        let (old, new) = hold.move_timer();
        if old != Tick::NEVER {
            self.holds.remove(&slot(hold, old));
        }
        if new != Tick::NEVER {
            self.holds.insert(slot(hold, new), Arc::clone(hold));
        }
        new
    }

    fn first(&self) -> Tick {
        self.holds.first_key_value().map_or(Tick::NEVER, |((at, _), _)| *at)
    }
}

impl Schedule {
    pub(super) fn new(patrol_every: Duration) -> Self {
        let shard = |_| {
            Shard(Mutex::new(Timers {
                holds: BTreeMap::new(),
                alarm: Tick::NEVER,
                patrol_at: Tick::NEVER,
                last_doubt: None,
            }))
        };
        Self {
            shards: std::array::from_fn(shard),
            alarm_moved: Notify::new(),
            patrol_every,
            last_patrol: AtomicTick::new(Tick::LONG_AGO),
        }
    }

    pub(super) fn place(&self, hold: &Arc<Hold>, as_of: Tick) {
        let mut timers = self.shard_of(hold).lock();
        if let Some(doubt) = timers.last_doubt.as_ref().filter(|doubt| as_of < doubt.at) {
            doubt.catch_up_with(hold);
        }
        // Otherwise each late grant or hand-off would start a patrol, and those would crowd out renewals.
        let known_at = as_of.max(self.last_patrol.get());
        timers.patrol_at = timers.patrol_at.min(known_at + self.patrol_every);
        let wake = timers.place(hold).min(timers.patrol_at);
        if wake < timers.alarm {
            timers.alarm = wake;
            drop(timers);
            self.alarm_moved.notify_one();
        }
    }

    pub(super) fn remove(&self, hold: &Arc<Hold>, at: Tick) {
        self.shard_of(hold).lock().holds.remove(&slot(hold, at));
    }

    /// Takes holds off the schedule, up to `most` from each shard so that none can starve
    /// another. The caller places them again.
    pub(super) fn take_due(&self, now: Tick, most: usize) -> Vec<Arc<Hold>> {
        let mut due = Vec::new();
        for Shard(timers) in &self.shards {
            let (mut timers, enough) = (timers.lock(), due.len() + most);
            while due.len() < enough && timers.first() <= now {
                due.extend(timers.holds.pop_first().map(|(_, hold)| hold));
            }
            if timers.alarm <= now {
                timers.alarm = timers.first().min(timers.patrol_at);
            }
        }
        due
    }

    /// Whether a patrol is due. One serves every shard, and they stop while nothing is held.
    pub(super) fn take_patrol(&self, now: Tick) -> bool {
        if self.shards.iter().all(|Shard(timers)| timers.lock().patrol_at > now) {
            return false;
        }
        let mut any_held = false;
        for Shard(timers) in &self.shards {
            let mut timers = timers.lock();
            let held = !timers.holds.is_empty();
            timers.patrol_at = if held { now + self.patrol_every } else { Tick::NEVER };
            timers.alarm = timers.first().min(timers.patrol_at);
            any_held |= held;
        }
        if any_held {
            self.last_patrol.set(now);
        }
        any_held
    }

    pub(super) fn doubt(&self, doubt: Doubt, keys: &KeyFilter, now: Tick) {
        let confirm_by = match doubt {
            Doubt::Check => Tick::NEVER,
            Doubt::ConfirmWithin(time) => now + time,
            Doubt::Lost => now,
        };
        let last = LastDoubt { at: now, confirm_by, keys: Arc::clone(keys) };
        for Shard(timers) in &self.shards {
            let holds: Vec<Arc<Hold>> = {
                let mut timers = timers.lock();
                timers.last_doubt = Some(last.clone().after(timers.last_doubt.as_ref()));
                timers.holds.values().cloned().collect()
            };
            // Outside the mutex, since the end of a hold wakes tasks and is logged.
            for hold in holds {
                match hold.position(&**keys) {
                    Some(index) if doubt == Doubt::Lost => hold.lose(LossReason::Gone, index),
                    Some(_) => hold.doubt(confirm_by),
                    None => continue,
                }
                self.place(&hold, now);
            }
        }
    }

    /// Whether one of the first holds that it looks at has `key`.
    pub(super) fn has(&self, key: &str) -> bool {
        let mut budget = 0..MOST_SEARCHED;
        self.shards.iter().any(|Shard(timers)| {
            timers
                .lock()
                .holds
                .values()
                .zip(&mut budget)
                .any(|(hold, _)| hold.fence_of(key).is_some())
        })
    }

    /// Ends when the alarm rings or moves.
    pub(super) async fn alarm(&self, clock: Clock) {
        let alarms = self.shards.iter().map(|Shard(timers)| timers.lock().alarm);
        let mut alarm = alarms.min().unwrap_or(Tick::NEVER);
        if clock == Clock::Real && alarm != Tick::NEVER {
            alarm = alarm.min(clock.now() + rules::LONGEST_SLEEP);
        }
        tokio::select! {
            biased;
            () = self.alarm_moved.notified() => {}
            () = clock.sleep_until(alarm) => {}
        }
    }

    fn shard_of(&self, hold: &Hold) -> &Mutex<Timers> {
        &self.shards[usize::from(hold.shard) % SHARDS].0
    }
}
