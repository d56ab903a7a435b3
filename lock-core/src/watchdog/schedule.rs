//! The one timer structure: every hold, by when it next needs attention.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::clock::{Clock, Tick};
use crate::hold::Hold;
use crate::sync::Mutex;

const SHARDS: usize = 16;

pub(super) struct Schedule {
    shards: [Shard; SHARDS],
    alarm_moved: Notify,
    patrol_every: Duration,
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
    /// When the store last gave reason to doubt its data.
    doubted_at: Tick,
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
                doubted_at: Tick::LONG_AGO,
            }))
        };
        Self { shards: std::array::from_fn(shard), alarm_moved: Notify::new(), patrol_every }
    }

    pub(super) fn place(&self, hold: &Arc<Hold>, as_of: Tick) {
        let mut timers = self.shard_of(hold).lock();
        if as_of < timers.doubted_at {
            hold.doubt();
        }
        timers.patrol_at = timers.patrol_at.min(as_of + self.patrol_every);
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
        any_held
    }

    pub(super) fn doubt_all(&self, now: Tick) {
        for Shard(timers) in &self.shards {
            let mut timers = timers.lock();
            (timers.doubted_at, timers.alarm) = (now, now);
            for hold in std::mem::take(&mut timers.holds).into_values() {
                hold.doubt();
                timers.place(&hold);
            }
        }
    }

    /// Ends when the alarm rings or moves.
    pub(super) async fn alarm(&self, clock: Clock) {
        let alarms = self.shards.iter().map(|Shard(timers)| timers.lock().alarm);
        let alarm = alarms.min().unwrap_or(Tick::NEVER);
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
