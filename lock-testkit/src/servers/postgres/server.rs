//! One running server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::builder::PostgresServerBuilder;
use super::database::PostgresDatabase;
#[cfg(feature = "tls")]
use crate::servers::certificates::Certificates;
use crate::servers::cleanup::Scratch;
use crate::servers::host::Host;
use crate::servers::port::Port;
use crate::servers::wait;

const EXIT_PATIENCE: Duration = Duration::from_secs(30);
const EXIT_POLL: Duration = Duration::from_millis(2);

/// A throw-away PostgreSQL server on loopback, with `fsync` on.
///
/// It belongs to no runtime, and is removed when dropped or when the test process dies.
pub struct PostgresServer {
    // Dropped first, so that the server is gone before its port and directory.
    pub(super) host: Host,
    pub(super) database: PostgresDatabase,
    pub(super) databases_created: Arc<AtomicU64>,
    pub(super) options: PostgresServerBuilder,
    #[cfg(feature = "tls")]
    pub(super) certificates: Option<Certificates>,
    pub(super) _port: Port,
    pub(super) _scratch: Scratch,
}

impl PostgresServer {
    /// The `postgres` database.
    pub fn database(&self) -> &PostgresDatabase {
        &self.database
    }

    /// The URL of the `postgres` database, as the superuser.
    pub fn url(&self) -> String {
        self.database.url()
    }

    /// Where the server listens.
    pub fn address(&self) -> SocketAddr {
        self.database.address
    }

    /// What a TLS client needs, if the builder asked for TLS.
    #[cfg(feature = "tls")]
    pub fn certificates(&self) -> Option<&Certificates> {
        self.certificates.as_ref()
    }

    /// The id of the local postmaster; `None` in Docker or while it is down.
    pub fn pid(&self) -> Option<u32> {
        self.host.pid()
    }

    /// What the server has logged.
    pub fn log(&self) -> String {
        self.host.log()
    }

    /// Creates an empty database, which is far quicker than starting another server.
    ///
    /// # Errors
    ///
    /// If the server is down.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn create_database(&self) -> io::Result<PostgresDatabase> {
        let name = format!("test_{}", self.databases_created.fetch_add(1, Ordering::Relaxed));
        let create = format!("CREATE DATABASE {name} TEMPLATE template0");
        self.database.connection().await?.batch_execute(&create).await.map_err(io::Error::other)?;
        Ok(PostgresDatabase { name, ..self.database.clone() })
    }

    /// Kills every process of the server with SIGKILL, and waits until they are gone.
    ///
    /// # Errors
    ///
    /// If Docker refuses, or a process does not end.
    pub fn kill(&self) -> io::Result<()> {
        let Some(postmaster) = self.pid().map(Pid::from_u32) else { return self.host.kill() };
        let mut system = System::new().map_err(io::Error::other)?;
        // Each child leads a session of its own, out of reach of a group kill. Stopped, the
        // postmaster neither starts another nor reaps one, so their ids stay theirs.
        self.host.freeze()?;
        let started = Instant::now();
        loop {
            let basics = ProcessRefreshKind::nothing().without_tasks();
            system.refresh_processes_specifics(ProcessesToUpdate::All, true, basics);
            let children = system.processes().values().filter(|process| {
                process.parent() == Some(postmaster) && process.status() != ProcessStatus::Zombie
            });
            if children.filter(|child| child.kill()).count() == 0 {
                return self.host.kill();
            }
            wait::require(started.elapsed() < EXIT_PATIENCE, "a server process does not end")?;
            thread::sleep(EXIT_POLL);
        }
    }

    /// Kills the server if it runs, and starts it on the same port. Committed data is recovered.
    ///
    /// # Errors
    ///
    /// If the server does not come back.
    ///
    /// # Cancel safety
    ///
    /// The server may be left down or starting; call this again.
    pub async fn restart(&self) -> io::Result<()> {
        self.kill()?;
        self.host.start().await
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        if self.pid().is_some() {
            let _ = self.kill();
        }
    }
}

impl fmt::Debug for PostgresServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresServer").field("address", &self.address()).finish_non_exhaustive()
    }
}
