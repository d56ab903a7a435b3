//! Notices when a store's clock steps forward, which ends leases before their holders expect.
//!
//! A store has only a wall clock, so it cannot tell a step from a quiet minute. A process that has
//! read that clock lately compares it with its own uptime. Any other compares it with its own wall
//! clock, against the offset that an earlier process left in the store.

use std::sync::LazyLock;
use std::time::Duration;

use super::field::field;
use crate::time::{Clock, uptime};

/// How long a process's own reading is a reference. After that, drift could hide a step.
const REFERENCE_LASTS: Duration = Duration::from_mins(1);

/// The least step that is noticed from a process's own reference, in microseconds.
const LEAST_STEP: i64 = 20_000;

/// How far the wall clocks of two clients may differ before that counts as a step.
const CLIENT_SKEW: i64 = 1_000_000;

/// Names this run of this machine's kernel. Processes that share it share their uptime.
static BOOT: LazyLock<String> = LazyLock::new(|| {
    field(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim())
});

/// The store's time, which it read at some moment between two of this machine's.
#[derive(Clone, Copy, Debug)]
pub struct StoreTime {
    /// Microseconds since 1970 on the store's clock.
    pub micros: u64,
    /// The [`uptime`] before the request was sent.
    pub sent: Duration,
    /// The [`uptime`] after the reply came.
    pub received: Duration,
}

/// This machine's clocks.
#[derive(Clone, Copy, Debug)]
pub struct LocalClocks {
    pub(super) boot: &'static str,
    /// The wall clock less the uptime, in microseconds.
    pub(super) wall_lead: i64,
}

impl LocalClocks {
    /// Reads them.
    pub fn read() -> Self {
        let wall = Clock::Real.calendar();
        Self { boot: &BOOT, wall_lead: micros(wall) - micros(uptime()) }
    }
}

fn micros(time: Duration) -> i64 {
    time.as_micros() as i64
}

impl StoreTime {
    /// The least and the most by which the store's clock can be ahead of the uptime.
    fn lead(self) -> (i64, i64) {
        let time = self.micros.cast_signed();
        (time.saturating_sub(micros(self.received)), time.saturating_sub(micros(self.sent)))
    }
}

/// The most by which the store's clock was ahead of the uptime, and when.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reference {
    lead: i64,
    at: Duration,
}

impl Reference {
    pub(super) fn new(time: StoreTime) -> Self {
        Self { lead: time.lead().1, at: time.received }
    }

    /// Whether `time` is later than it could be without a step. `None` if this is too old to say.
    pub(super) fn shows_step(self, time: StoreTime) -> Option<bool> {
        (time.received.saturating_sub(self.at) < REFERENCE_LASTS)
            .then(|| time.lead().0 > self.lead_at(time.received).saturating_add(LEAST_STEP))
    }

    /// Keeps the closer bound, so that one slow reply hides no later step.
    pub(super) fn refined(self, time: StoreTime) -> Self {
        let lead = time.lead().1.min(self.lead_at(time.received));
        Self { lead, at: self.at.max(time.received) }
    }

    /// Allows for a drift of 0.1%, twice what NTP corrects.
    fn lead_at(self, now: Duration) -> i64 {
        self.lead.saturating_add(micros(now.saturating_sub(self.at)) / 1000)
    }
}

/// How far the store's clock was ahead of one client's clocks, in microseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) boot: String,
    pub(super) boot_offset: i64,
    pub(super) wall_offset: i64,
}

/// How the store's clock has moved since a [`Stamp`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shift {
    Back,
    None,
    Forward,
}

impl Stamp {
    pub(super) fn new(time: StoreTime, local: LocalClocks) -> Self {
        let boot_offset = time.lead().1;
        let wall_offset = boot_offset.saturating_sub(local.wall_lead);
        Self { boot: local.boot.to_owned(), boot_offset, wall_offset }
    }

    /// On the stamp's own machine the uptime decides, since the store may share its wall clock.
    pub(super) fn shift(&self, time: StoreTime, local: LocalClocks) -> Shift {
        let expected = if self.boot == local.boot && self.boot != field("") {
            self.boot_offset
        } else {
            self.wall_offset.saturating_add(local.wall_lead)
        };
        match time.lead() {
            (least, _) if least > expected.saturating_add(CLIENT_SKEW) => Shift::Forward,
            (_, most) if most < expected.saturating_sub(CLIENT_SKEW) => Shift::Back,
            _ => Shift::None,
        }
    }
}
