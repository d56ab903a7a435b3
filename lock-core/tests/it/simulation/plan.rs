//! One call's options and style, drawn from the seed, and the outcomes that they allow.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fastrand::Rng;
use lock_core::{LockError, LockRequest, LossReason, Mode, OnLost};

use super::network::Remote;
use crate::probe::ms;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Style {
    Run,
    /// `run_outcome` under `OnLost::Finish`, with a body that watches its own lease.
    Finish,
    Nested,
    Guard,
    DroppedGuard,
    TryAcquire,
    Campaign,
    /// `lead`, whose body works in its first term only.
    Lead,
    /// `spawn`, whose body outlives a cancelled call.
    Spawn,
    /// A guard that lends its lock to a subtask, and lets go first.
    Lent,
    WaitFree,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) label: String,
    pub(super) style: Style,
    pub(super) keys: Vec<&'static str>,
    pub(super) mode: Mode,
    pub(super) ttl: Duration,
    pub(super) wait: Duration,
    pub(super) work: Duration,
    pub(super) renew: bool,
    pub(super) min_hold: Duration,
    pub(super) max_hold: Duration,
    pub(super) started: AtomicBool,
}

fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}

/// From zero to one of `longest`, so that short and long times are both common.
pub(super) fn millis(random: &mut Rng, longest: &[u64]) -> Duration {
    let longest = pick(random, longest);
    ms(random.u64(..=longest))
}

impl Plan {
    pub(super) fn draw(random: &mut Rng, keys: &[&'static str], remote: &Remote) -> Self {
        use {Mode::*, Style::*};
        let style = pick(
            random,
            &[
                Run,
                Run,
                Run,
                Run,
                Finish,
                Nested,
                Guard,
                DroppedGuard,
                TryAcquire,
                Campaign,
                Lead,
                Spawn,
                Lent,
                if remote.queues { WaitFree } else { Run },
            ],
        );
        let mut keys = keys.to_vec();
        random.shuffle(&mut keys);
        let elects = matches!(style, Campaign | Lead);
        keys.truncate(if elects { 1 } else { pick(random, &[1, 1, 1, 2, 4]) });
        let rarely = |random: &mut Rng| random.u8(..10) == 0;
        let permits = Permits(if rarely(random) { 3 } else { 2 });
        let limited_wait = millis(random, &[100, 10_000]);
        // No renewal is promised over a round trip of more than a quarter of the lease.
        let shortest_ttl = 4 * remote.slowest_round_trip();
        Self {
            label: format!("{:08x}", random.u32(..)),
            style,
            keys,
            mode: pick(random, &[Exclusive, Exclusive, Shared, permits]),
            ttl: ms(pick(random, &[300, 1000, 3000, 60_000, 60_000])).max(shortest_ttl),
            wait: pick(random, &[Duration::ZERO, limited_wait, Duration::MAX, Duration::MAX]),
            work: millis(random, &[0, 50, 500, 5000]),
            renew: !rarely(random),
            min_hold: if rarely(random) { millis(random, &[2000]) } else { Duration::ZERO },
            max_hold: if rarely(random) { ms(1) + millis(random, &[2000]) } else { Duration::MAX },
            started: false.into(),
        }
    }

    pub(super) fn shape<K>(&self, request: LockRequest<K>) -> LockRequest<K> {
        let request = match self.mode {
            Mode::Shared => request.shared(),
            Mode::Permits(permits) => request.permits(permits),
            _ => request,
        };
        let request = request.label(&self.label).ttl(self.ttl).wait(self.wait).renew(self.renew);
        let on_lost = if self.style == Style::Finish { OnLost::Finish } else { OnLost::Cancel };
        let request = request.name("simulated").function("simulation::call").on_lost(on_lost);
        request.min_hold(self.min_hold).max_hold(self.max_hold)
    }

    /// How long a body may run before its own options stop it.
    pub(super) fn limit(&self) -> Duration {
        self.max_hold.min(if self.renew { Duration::MAX } else { self.ttl })
    }

    /// The outcome's name, and whether it could have come about without any fault.
    pub(super) fn judge(&self, result: &Result<(), LockError>) -> (&'static str, bool) {
        match result {
            Ok(()) => ("ok", true),
            Err(LockError::Busy { .. }) => ("busy", self.wait != Duration::MAX),
            Err(LockError::Invalid { .. }) => {
                ("permits differ", matches!(self.mode, Mode::Permits(_)))
            }
            Err(LockError::Lost { reason: LossReason::MaxHold, .. }) => {
                ("max_hold", self.max_hold <= self.work + ms(5))
            }
            Err(LockError::Lost { reason, .. }) => {
                ("lost", *reason == LossReason::Expired && !self.renew && self.work > self.ttl / 2)
            }
            Err(_) => ("backend", false),
        }
    }
}
