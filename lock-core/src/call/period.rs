//! The periods of `once_per`. Each has a key of its own, which the one call that runs leaves taken.

use std::time::Duration;

/// How long past its end a period is remembered, for callers whose clocks are behind.
const LEAST_MEMORY: Duration = Duration::from_mins(1);
const MOST_MEMORY: Duration = Duration::from_hours(1);

/// What [`Period::key`] adds to a key at most.
pub(super) const SUFFIX_BYTES: usize = 21;

#[derive(Debug, PartialEq)]
pub(super) struct Period {
    /// In milliseconds since 1970.
    start: u128,
    pub(super) left: Duration,
    pub(super) remembered_for: Duration,
}

impl Period {
    /// The period of that `length` which contains `now`. They are counted from the start of 1970.
    pub(super) fn containing(now: Duration, length: Duration) -> Self {
        let into = now.as_nanos() % length.as_nanos();
        let left = length - Duration::from_nanos(into as u64);
        let remembered_for = left + length.clamp(LEAST_MEMORY, MOST_MEMORY);
        Self { start: (now.as_nanos() - into) / 1_000_000, left, remembered_for }
    }

    pub(super) fn key(&self, job: &str) -> String {
        format!("{job}@{}", self.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_is_named_by_its_start_and_remembered_for_one_more() {
        let (secs, hour) = (Duration::from_secs, Duration::from_hours(1));
        for (now, key, left) in [
            (7200, "job@7200000", 3600),
            (10_799, "job@7200000", 1),
            (10_800, "job@10800000", 3600),
        ] {
            let period = Period::containing(secs(now), hour);
            assert_eq!((&*period.key("job"), period.left), (key, secs(left)));
            assert_eq!(period.remembered_for, secs(left) + hour);
        }
    }
}
