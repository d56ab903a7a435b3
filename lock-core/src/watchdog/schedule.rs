//! The one timer structure: every hold, by when it next needs attention.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::clock::{Clock, Tick};
use crate::hold::Hold;
use crate::sync::Mutex;

pub(super) struct Schedule {
    /// Taken before a hold's own mutex, never after.
    timers: Mutex<Timers>,
    alarm_moved: Notify,
    patrol_every: Duration,
}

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
}

impl Schedule {
    pub(super) fn new(patrol_every: Duration) -> Self {
        let timers = Timers {
            holds: BTreeMap::new(),
            alarm: Tick::NEVER,
            patrol_at: Tick::NEVER,
            doubted_at: Tick::LONG_AGO,
        };
        Self { timers: Mutex::new(timers), alarm_moved: Notify::new(), patrol_every }
    }

    pub(super) fn place(&self, hold: &Arc<Hold>, as_of: Tick) {
        let mut timers = self.timers.lock();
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
        self.timers.lock().holds.remove(&slot(hold, at));
    }

    /// Takes up to `most` holds off the schedule. The caller places them again.
    pub(super) fn take_due(&self, now: Tick, most: usize) -> Vec<Arc<Hold>> {
        let mut timers = self.timers.lock();
        let mut due = Vec::new();
        while due.len() < most
            && let Some(first) = timers.holds.first_entry().filter(|first| first.key().0 <= now)
        {
            due.push(first.remove());
        }
        if timers.alarm <= now {
            timers.alarm = timers.holds.first_key_value().map_or(Tick::NEVER, |((at, _), _)| *at);
        }
        due
    }

    /// Whether a patrol is due. Patrols stop while nothing is held.
    pub(super) fn take_patrol(&self, now: Tick) -> bool {
        let mut timers = self.timers.lock();
        let held = !timers.holds.is_empty();
        let due = timers.patrol_at <= now;
        if due {
            timers.patrol_at = if held { now + self.patrol_every } else { Tick::NEVER };
        }
        timers.alarm = timers.alarm.min(timers.patrol_at);
        due && held
    }

    pub(super) fn doubt_all(&self, now: Tick) {
        let mut timers = self.timers.lock();
        timers.doubted_at = now;
        timers.alarm = now;
        for hold in std::mem::take(&mut timers.holds).into_values() {
            hold.doubt();
            timers.place(&hold);
        }
    }

    /// Ends when the alarm rings or moves.
    pub(super) async fn alarm(&self, clock: Clock) {
        let alarm = self.timers.lock().alarm;
        tokio::select! {
            biased;
            () = self.alarm_moved.notified() => {}
            () = clock.sleep_until(alarm) => {}
        }
    }
}
