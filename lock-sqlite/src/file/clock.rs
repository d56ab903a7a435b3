//! The file's own time and tokens, which go on rising through reboots and steps of the wall clock.

use std::fs::read_to_string;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use lock_core::backend::uptime;

/// How far ahead tokens are reserved on disk, in microseconds of the wall clock.
const RESERVED: u64 = 60_000_000;

/// More tokens than any one batch draws.
const ONE_BATCH: u64 = 10_000_000;

/// Processes that share this share their uptime. It is empty where the system does not say.
static BOOT: LazyLock<String> = LazyLock::new(|| {
    let parts = ["/proc/sys/kernel/random/boot_id", "/proc/self/timens_offsets"];
    let text = parts.map(|path| read_to_string(path).unwrap_or_default()).concat();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
});

/// This machine's clocks, in microseconds.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    boot: &'a str,
    uptime: u64,
    wall: u64,
}

/// What the file keeps from its last write.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock {
    pub(super) boot: String,
    pub(super) uptime: u64,
    pub(super) wall: u64,
    /// What leases count on.
    pub(super) time: u64,
    pub(super) last_number: u64,
    /// No token is above this, which is on disk even if the last commits are not.
    pub(super) reserved: u64,
    /// Whether it must be stored again.
    pub(super) is_news: bool,
}

pub(super) fn micros(duration: Duration) -> u64 {
    duration.as_micros().min(1 << 62) as u64
}

impl Reading<'static> {
    pub(super) fn now() -> Self {
        let wall = micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self { boot: &BOOT, uptime: micros(uptime()), wall }
    }
}

impl Clock {
    /// Brings it up to a reading that was taken after it was stored.
    pub(super) fn advance(&mut self, Reading { boot, uptime, wall }: Reading<'_>) {
        if self.boot == boot && self.uptime <= uptime {
            self.time += uptime - self.uptime;
        } else {
            // Every holder is dead, but a `min_hold` must last.
            self.time += wall.saturating_sub(self.wall);
            self.last_number = self.last_number.max(self.reserved);
            (self.boot, self.is_news) = (boot.to_owned(), true);
        }
        // The time across a reboot counts from this reading of the wall clock.
        self.is_news |= self.wall.abs_diff(wall) > 1_000_000;
        (self.uptime, self.wall) = (uptime, wall);
    }

    /// The least token to give now.
    pub(super) fn floor(&self) -> u64 {
        self.wall.max(self.last_number + 1)
    }

    /// A token or a ticket has been given.
    pub(super) fn note(&mut self, number: u64) {
        self.is_news |= number > self.last_number;
        self.last_number = self.last_number.max(number);
    }

    /// Reserves more tokens if a batch could run out, and says whether it did.
    pub(super) fn reserve(&mut self) -> bool {
        let is_needed = self.floor() + ONE_BATCH > self.reserved;
        if is_needed {
            (self.reserved, self.is_news) = (self.floor() + RESERVED, true);
        }
        is_needed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3_600_000_000;

    fn after_a_write() -> Clock {
        let mut clock = Clock::default();
        clock.advance(Reading { boot: "a", uptime: HOUR, wall: 100 * HOUR });
        assert!(clock.reserve() && !clock.reserve());
        clock.last_number = clock.floor();
        clock
    }

    #[test]
    fn a_step_of_the_wall_clock_neither_ends_a_lease_nor_lowers_a_token() {
        for wall in [0, 200 * HOUR] {
            let (before, mut clock) = (after_a_write(), after_a_write());
            clock.advance(Reading { boot: "a", uptime: HOUR + 5, wall });
            assert_eq!(clock.time, before.time + 5);
            assert!(clock.floor() > before.last_number);
        }
    }

    #[test]
    fn a_reboot_counts_the_time_that_passed_and_skips_any_tokens_that_were_lost() {
        for (boot, uptime) in [("b", 2 * HOUR), ("a", 5)] {
            for (wall, passed) in [(101 * HOUR, HOUR), (0, 0)] {
                let (before, mut clock) = (after_a_write(), after_a_write());
                clock.advance(Reading { boot, uptime, wall });
                assert_eq!(clock.time, before.time + passed);
                assert!(clock.floor() > before.reserved);
            }
        }
    }
}
