//! The settings that every server's backend has.

use std::time::Duration;

use lock_core::BackendError;

const LARGEST_POOL: usize = 1000;

/// Each is also a URL's option of the same name.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a server grants nothing after it may have lost locks.
    pub restart_grace: Duration,
    /// The same after a failover. `None` is five restart graces.
    pub failover_grace: Option<Duration>,
    /// Whether a missing table is created.
    pub create_table: bool,
    /// The most pooled connections for each runtime.
    pub pool_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        let restart_grace = Duration::from_secs(2);
        Self { restart_grace, failover_grace: None, create_table: true, pool_size: 4 }
    }
}

impl Settings {
    /// Reads them from a URL, out of which `take` removes the option of a name.
    ///
    /// # Errors
    /// Which option is misspelt, without its value.
    pub fn read(mut take: impl FnMut(&str) -> Option<String>) -> Result<Self, String> {
        let mut settings = Self::default();
        if let Some(text) = take("create_table") {
            settings.create_table =
                text.to_ascii_lowercase().parse().or(Err("`create_table` takes true or false"))?;
        }
        if let Some(text) = take("pool_size") {
            settings.pool_size = text.parse().or(Err("`pool_size` takes a whole number"))?;
        }
        let mut duration = |name| {
            let misspelt = |_| format!("`{name}` takes a duration with a unit, such as 2s");
            take(name).map(|text| humantime::parse_duration(&text).map_err(misspelt)).transpose()
        };
        settings.restart_grace = duration("restart_grace")?.unwrap_or(settings.restart_grace);
        settings.failover_grace = duration("failover_grace")?;
        Ok(settings)
    }

    pub(super) fn check(&self) -> Result<(), BackendError> {
        match self.pool_size {
            1..=LARGEST_POOL => Ok(()),
            _ => Err(BackendError::refused(format!("pool_size must be 1 to {LARGEST_POOL}"))),
        }
    }
}
