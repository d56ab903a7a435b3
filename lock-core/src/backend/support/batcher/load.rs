//! Tells a store that is past its capacity from a burst, and from a stall.

use std::time::Duration;

/// How long calls must have been left waiting, while batches kept going out, before that is judged.
const PERIOD: Duration = Duration::from_millis(500);

/// A backlog that would take longer than this to send is too much.
const LONGEST_BACKLOG: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct Load {
    /// Since when calls have been left waiting, and how many have gone out in that time.
    busy: Option<(Duration, usize)>,
    last_batch: Duration,
    /// The longest backlog that the last full period showed to be bearable.
    bearable: Option<usize>,
}

impl Load {
    /// A batch of `sent` calls went out, and some were `left`.
    pub(super) fn note(&mut self, sent: usize, left: usize, now: impl FnOnce() -> Duration) {
        if left == 0 {
            return *self = Self::default();
        }
        let now = now();
        if now - self.last_batch > PERIOD {
            *self = Self::default();
        }
        self.last_batch = now;
        let (since, total) = self.busy.get_or_insert((now, 0));
        *total += sent;
        if now - *since >= PERIOD {
            let bearable = *total as f32 * LONGEST_BACKLOG.div_duration_f32(now - *since);
            (self.bearable, self.busy) = (Some(bearable as usize), Some((now, 0)));
        }
    }

    pub(super) fn is_too_much(&self, waiting: usize, now: impl FnOnce() -> Duration) -> bool {
        self.bearable.is_some_and(|most| waiting > most && now() - self.last_batch <= PERIOD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> impl FnOnce() -> Duration {
        move || Duration::from_millis(millis)
    }

    #[test]
    fn only_a_long_backlog_behind_a_store_that_keeps_answering_is_too_much() {
        let mut load = Load::default();
        for now in (1000..1500).step_by(10) {
            load.note(10, 9999, at(now));
            assert!(!load.is_too_much(9999, at(now)), "a burst gets its chance");
        }
        load.note(10, 9999, at(1500));
        assert!(load.is_too_much(1600, at(1500)) && !load.is_too_much(1400, at(1500)));

        assert!(!load.is_too_much(9999, at(2100)), "callers may outlast a stall");
        load.note(10, 9999, at(4000));
        assert!(!load.is_too_much(9999, at(4000)), "its backlog says nothing of capacity");
    }
}
