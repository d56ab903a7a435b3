//! The options of a server.

use std::fmt;
use std::path::PathBuf;

#[cfg(target_os = "linux")]
use crate::servers::clocks::ShiftedClocks;

/// Options for a [`MySqlServer`](crate::MySqlServer).
#[derive(Clone, Default)]
#[must_use]
pub struct MySqlServerBuilder {
    pub(super) binary: Option<PathBuf>,
    pub(super) settings: Vec<String>,
    #[cfg(target_os = "linux")]
    pub(super) clocks: Option<ShiftedClocks>,
    #[cfg(feature = "tls")]
    pub(super) tls: bool,
}

impl MySqlServerBuilder {
    /// Runs this `mysqld` or `mariadbd`.
    pub fn binary(self, path: impl Into<PathBuf>) -> Self {
        Self { binary: Some(path.into()), ..self }
    }

    /// Runs the server on these clocks.
    #[cfg(target_os = "linux")]
    pub fn clocks(self, clocks: &ShiftedClocks) -> Self {
        Self { clocks: Some(clocks.clone()), ..self }
    }

    /// Sets a server variable: `setting("max_connections", 500)`.
    pub fn setting(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.settings.push(format!("--{name}={value}"));
        self
    }

    /// Keeps a binary log that is flushed with each commit, as a replica needs.
    pub fn binary_log(self) -> Self {
        self.setting("log_bin", "binlog").setting("sync_binlog", 1).setting("log_slave_updates", 1)
    }

    /// Accepts TLS under a new private authority: see
    /// [`MySqlServer::certificates`](crate::MySqlServer::certificates).
    #[cfg(feature = "tls")]
    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }
}

impl fmt::Debug for MySqlServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySqlServerBuilder").finish_non_exhaustive()
    }
}
