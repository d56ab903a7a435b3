//! The options of a server.

use std::fmt;
use std::path::PathBuf;

#[cfg(target_os = "linux")]
use crate::servers::clocks::ShiftedClocks;
use crate::servers::host::Placement;

/// Options for a [`PostgresServer`](crate::PostgresServer).
#[derive(Clone, Default)]
#[must_use]
pub struct PostgresServerBuilder {
    pub(super) placement: Placement,
    pub(super) binaries: Option<PathBuf>,
    #[cfg(feature = "docker")]
    pub(super) image: Option<String>,
    pub(super) settings: Vec<String>,
    #[cfg(target_os = "linux")]
    pub(super) clocks: Option<ShiftedClocks>,
    #[cfg(feature = "tls")]
    pub(super) tls: bool,
}

impl PostgresServerBuilder {
    /// Runs local binaries, never Docker.
    pub fn local(mut self) -> Self {
        self.placement = Placement::Local;
        self
    }

    /// Runs the `initdb` and `postgres` in this directory.
    pub fn binaries(mut self, directory: impl Into<PathBuf>) -> Self {
        self.binaries = Some(directory.into());
        self.local()
    }

    /// Runs in Docker: the image in `LOCK_TEST_POSTGRES_IMAGE`, else `postgres:17`.
    #[cfg(feature = "docker")]
    pub fn docker(mut self) -> Self {
        self.placement = Placement::Docker;
        self
    }

    /// Runs this image in Docker. It needs `sh`, a `postgres` user, and the binaries on its `PATH`.
    #[cfg(feature = "docker")]
    pub fn image(mut self, image: impl Into<String>) -> Self {
        self.image = Some(image.into());
        self.docker()
    }

    /// Runs a local server on these clocks.
    #[cfg(target_os = "linux")]
    pub fn clocks(mut self, clocks: &ShiftedClocks) -> Self {
        self.clocks = Some(clocks.clone());
        self.local()
    }

    /// Sets a server parameter: `setting("fsync", "off")`.
    pub fn setting(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.settings.push(format!("--{name}={value}"));
        self
    }

    /// Also accepts TLS, under a new private authority: see
    /// [`PostgresServer::certificates`](crate::PostgresServer::certificates).
    #[cfg(feature = "tls")]
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self.setting("ssl", "on")
    }
}

impl fmt::Debug for PostgresServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresServerBuilder").finish_non_exhaustive()
    }
}
