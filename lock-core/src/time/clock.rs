//! Monotonic time, real or virtual, with arithmetic that saturates.

use std::fmt;
use std::ops::{Add, Div, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The clock that leases count on. It never steps, and unlike [`Instant`] it goes on while the
/// machine is suspended. On Unix, all the processes of a machine read it alike.
#[inline]
pub fn uptime() -> Duration {
    cfg_select! {
        unix => {
            let clock = cfg_select! {
                any(target_os = "linux", target_os = "android") => nix::time::ClockId::CLOCK_BOOTTIME,
                _ => nix::time::ClockId::CLOCK_MONOTONIC,
            };
            clock.now().expect("every Unix has this clock").into()
        }
        _ => EPOCH.elapsed(),
    }
}

/// How many of `unit` it takes to cover `duration`, for a store whose time is coarser than ours.
/// A lease may last longer than was asked, but never shorter. It saturates at 292 years.
#[inline]
pub fn round_up(duration: Duration, unit: Duration) -> u64 {
    nanos(duration).unsigned_abs().div_ceil(nanos(unit).unsigned_abs().max(1))
}

/// Nanoseconds from a clock's epoch. Signed, because a paused clock can be behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(i64);

impl Tick {
    pub(crate) const LONG_AGO: Self = Self(i64::MIN);
    pub(crate) const NEVER: Self = Self(i64::MAX);

    pub(crate) fn round_down(self, step: Length) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(step.0.max(1))))
    }
}

impl Add<Duration> for Tick {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        self + Length::from(duration)
    }
}

impl Add<Length> for Tick {
    type Output = Self;

    #[inline]
    fn add(self, Length(nanos): Length) -> Self {
        match nanos {
            // From a tick below zero, plain saturation would stop short of `NEVER`.
            i64::MAX => Self::NEVER,
            nanos => Self(self.0.saturating_add(nanos)),
        }
    }
}

impl Sub for Tick {
    type Output = Duration;

    /// Zero when `earlier` is in fact later.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

/// A [`Tick`] that threads share.
pub(crate) struct AtomicTick(AtomicI64);

impl AtomicTick {
    pub(crate) fn new(tick: Tick) -> Self {
        Self(tick.0.into())
    }

    pub(crate) fn get(&self) -> Tick {
        Tick(self.0.load(Ordering::Acquire))
    }

    pub(crate) fn set(&self, tick: Tick) {
        self.0.store(tick.0, Ordering::Release);
    }
}

/// A duration as one number, for what each call keeps or works out. It saturates at 292 years.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Length(i64);

impl Length {
    pub(crate) const ZERO: Self = Self(0);

    pub(crate) const fn from_millis(millis: u32) -> Self {
        Self(millis as i64 * 1_000_000)
    }

    #[inline]
    pub(crate) fn get(self) -> Duration {
        Duration::from_nanos(self.0.unsigned_abs())
    }
}

impl Add for Length {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Length {
    type Output = Self;

    /// Zero when `other` is longer.
    fn sub(self, other: Self) -> Self {
        Self((self.0 - other.0).max(0))
    }
}

impl Div<u32> for Length {
    type Output = Self;

    fn div(self, parts: u32) -> Self {
        Self(self.0 / i64::from(parts))
    }
}

impl From<Duration> for Length {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(nanos(duration))
    }
}

impl fmt::Debug for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

#[inline]
fn nanos(duration: Duration) -> i64 {
    let whole = duration.as_secs().saturating_mul(1_000_000_000);
    i64::try_from(whole.saturating_add(duration.subsec_nanos().into())).unwrap_or(i64::MAX)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    Real,
    /// The clock of the current tokio runtime, which a test may pause.
    Virtual,
}

impl Clock {
    pub(crate) fn now(self) -> Tick {
        match self {
            Self::Real => Tick(nanos(uptime())),
            Self::Virtual => {
                let (epoch, now) = (*EPOCH, tokio::time::Instant::now().into_std());
                match now.checked_duration_since(epoch) {
                    Some(since) => Tick(nanos(since)),
                    None => Tick(-nanos(epoch - now)),
                }
            }
        }
    }

    /// The time since 1970. Virtual time has a calendar of its own.
    pub(crate) fn calendar(self) -> Duration {
        match self {
            Self::Real => std::time::UNIX_EPOCH.elapsed().unwrap_or_default(),
            Self::Virtual => self.now() - Tick(i64::MIN / 4),
        }
    }

    pub(crate) async fn sleep_until(self, tick: Tick) {
        if tick == Tick::NEVER {
            // A paused runtime would jump to any finite timer, however far off.
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(tick - self.now()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_shortens() {
        let millis = |nanos| round_up(Duration::from_nanos(nanos), Duration::from_millis(1));
        assert_eq!([0, 1, 1_000_000, 1_000_001].map(millis), [0, 1, 1, 2]);
        assert!(round_up(Duration::MAX, Duration::from_secs(1)) > 290 * 365 * 24 * 60 * 60);
    }

    #[test]
    fn for_ever_is_never_even_on_a_clock_paused_before_the_epoch() {
        assert_eq!(Tick(-1) + Duration::MAX, Tick::NEVER);
    }
}
