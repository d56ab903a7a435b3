//! The wall clock of a run's servers.
//!
//! All that hold data share it. The ages that the store reports at the end are then true for
//! whatever was made after the last step, whichever node is primary, and no others are judged.

use anyhow::Result;
#[cfg(target_os = "linux")]
use lock_testkit::ShiftedClocks;

pub(crate) struct StoreClock(#[cfg(target_os = "linux")] pub(super) ShiftedClocks);

#[cfg(target_os = "linux")]
impl StoreClock {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(ShiftedClocks::new()?))
    }

    pub(crate) fn step(&self, seconds: f64) -> Result<()> {
        self.0.step_wall_clock(seconds);
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
impl StoreClock {
    pub(super) fn new() -> Result<Self> {
        Ok(Self())
    }

    pub(crate) fn step(&self, _seconds: f64) -> Result<()> {
        anyhow::bail!("stepping a clock needs Linux")
    }
}

/// Puts any of the test kit's builders on a [`StoreClock`], where the system allows it.
macro_rules! on_clock {
    ($builder:expr, $clock:expr) => {{
        let builder = $builder;
        #[cfg(target_os = "linux")]
        let builder = builder.clocks(&$clock.0);
        builder
    }};
}

pub(super) use on_clock;
