//! The options of a backend.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lock_core::BackendError;

use crate::backend::SqliteBackend;
use crate::target::Target;

/// Options for a [`SqliteBackend`]. A mistake in any of them is reported on connecting.
///
/// It comes from [`SqliteBackend::builder`], or through `From` from the file's path.
#[derive(Clone, Debug)]
#[must_use]
pub struct SqliteBackendBuilder(Result<Target, BackendError>);

impl SqliteBackend {
    /// Opens the file with the default options, and creates it if it is missing.
    ///
    /// # Errors
    /// As for [`SqliteBackendBuilder::connect`].
    ///
    /// # Cancel safety
    /// Safe.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, BackendError> {
        Self::builder(url).connect().await
    }

    /// Options for a backend, from a URL such as `sqlite:///var/lib/shop/locks.db`.
    pub fn builder(url: impl AsRef<str>) -> SqliteBackendBuilder {
        SqliteBackendBuilder(Target::parse(url.as_ref()))
    }
}

impl SqliteBackendBuilder {
    /// How long a file that this backend creates grants nothing, so that holders in one that was
    /// deleted can find out and stop. 2 s unless set; zero suits tests.
    pub fn restart_grace(self, restart_grace: Duration) -> Self {
        Self(self.0.map(|target| Target { restart_grace, ..target }))
    }

    /// Whether a missing file is created, as it is by default, or is an error.
    pub fn create_file(self, create_file: bool) -> Self {
        Self(self.0.map(|target| Target { create_file, ..target }))
    }

    /// Vouches that only this host can open the file, on a file system that is not known for that.
    pub fn local_disk(self, local_disk: bool) -> Self {
        Self(self.0.map(|target| Target { local_disk, ..target }))
    }

    /// Opens the file, creates it if it is missing, and waits out the grace of a new one.
    ///
    /// # Errors
    /// An option is invalid, or the file cannot be opened, is not local or holds other data.
    ///
    /// # Cancel safety
    /// Safe.
    pub async fn connect(self) -> Result<SqliteBackend, BackendError> {
        let backend = self.connect_lazy()?;
        backend.get_ready().await?;
        Ok(backend)
    }

    /// Makes a backend that opens the file on first use. It needs no runtime.
    ///
    /// # Errors
    /// An option is invalid.
    pub fn connect_lazy(self) -> Result<SqliteBackend, BackendError> {
        self.0.map(SqliteBackend::new)
    }
}

impl From<PathBuf> for SqliteBackendBuilder {
    fn from(path: PathBuf) -> Self {
        Self(Target::at(path))
    }
}

impl From<&Path> for SqliteBackendBuilder {
    fn from(path: &Path) -> Self {
        path.to_owned().into()
    }
}
