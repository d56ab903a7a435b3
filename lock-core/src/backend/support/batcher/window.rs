//! How many batches may be under way, so that a distant store is kept as busy as a near one.

use std::time::Duration;

/// One more batch may be under way for each this much of the round trip. On loopback that adds
/// none, since more batches there would only be smaller ones.
const ONE_FOR_EACH: Duration = Duration::from_micros(500);

/// Full batches cannot shrink, so they may go as often as a store can take them, and some more.
const ONE_FULL_FOR_EACH: Duration = Duration::from_micros(250);
const MORE_WHEN_FULL: usize = 14;

/// How long a quick answer stands for the round trip. Slower ones may only show a queue.
const MEMORY: Duration = Duration::from_secs(2);

/// A timer is too coarse to space batches by less than this.
const LEAST_SPACING: Duration = Duration::from_millis(2);

/// Batches are spaced by up to this many times their occupancy.
const MOST_SLACK: usize = 3;

const MOST_GROWTH: usize = 32;

/// How long after one batch the next may go, and how many times the usual size it may have, when
/// each keeps the store from the next for `occupancy`. At that very pace a queue in the store would
/// never drain, so the gap grows with the batches that are `in_flight`.
pub(super) fn spacing(occupancy: Duration, in_flight: usize) -> Option<(Duration, usize)> {
    let gap = occupancy * in_flight.min(MOST_SLACK) as u32;
    let growth = (gap.as_millis() as usize).min(MOST_GROWTH);
    (occupancy >= LEAST_SPACING && in_flight > 0).then_some((gap, growth))
}

pub(super) struct Window {
    least: usize,
    most: usize,
    /// The quickest answers of the last period and of this one.
    quickest: [Duration; 2],
    period_ends: Duration,
}

impl Window {
    pub(super) fn new(least: usize, most: usize) -> Self {
        Self { least, most, quickest: [Duration::MAX; 2], period_ends: Duration::ZERO }
    }

    pub(super) fn answered(&mut self, took: Duration, now: Duration) {
        if now >= self.period_ends {
            (self.quickest, self.period_ends) = ([self.quickest[1], took], now + MEMORY);
        }
        self.quickest[1] = self.quickest[1].min(took);
    }

    /// How many calls must be waiting for another batch to go, if one may go at all.
    /// Each keeps the store from the next for `occupancy`.
    pub(super) fn calls_needed(
        &self,
        in_flight: usize,
        full: usize,
        occupancy: Duration,
    ) -> Option<usize> {
        let round_trip =
            Some(self.quickest[0].min(self.quickest[1])).filter(|&it| it < Duration::MAX);
        let room = |each: Duration| {
            self.least
                + round_trip.unwrap_or_default().div_duration_f32(each.max(occupancy)) as usize
        };
        match in_flight {
            _ if in_flight >= self.most => None,
            _ if in_flight < room(ONE_FOR_EACH) => Some(1),
            _ => (in_flight < room(ONE_FULL_FOR_EACH) + MORE_WHEN_FULL).then_some(full),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_quickest_recent_answer() {
        let (mut window, ms) = (Window::new(2, 256), Duration::from_millis);
        let widths = |window: &Window| {
            let width = |most| {
                (0..).find(|&n| {
                    window.calls_needed(n, 128, Duration::ZERO).is_none_or(|it| it > most)
                })
            };
            (width(1).unwrap(), width(128).unwrap())
        };
        assert_eq!(widths(&window), (2, 16));
        for (took, now, expected) in [
            (10, 0, (22, 56)),
            (900, 1000, (22, 56)),
            (100, 2000, (22, 56)),
            (100, 4000, (202, 256)),
            (0, 4001, (2, 16)),
            (500, 7000, (2, 16)),
            (500, 9000, (256, 256)),
        ] {
            window.answered(ms(took) + Duration::from_micros(100), ms(now));
            assert_eq!(widths(&window), expected, "at {now} ms");
        }
    }
}
