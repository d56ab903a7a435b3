//! One running server.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};

use super::builder::MySqlServerBuilder;
use super::database::MySqlDatabase;
#[cfg(feature = "tls")]
use crate::servers::certificates::Certificates;
use crate::servers::cleanup::Scratch;
use crate::servers::port::Port;
use crate::servers::process::Process;

/// A throw-away MySQL or MariaDB server on loopback, which flushes each commit.
///
/// It belongs to no runtime, and is removed when dropped or when the test process dies.
pub struct MySqlServer {
    // Dropped first, so that the server is gone before its port and directory.
    pub(super) process: Process,
    pub(super) database: MySqlDatabase,
    pub(super) options: MySqlServerBuilder,
    pub(super) is_replica: AtomicBool,
    #[cfg(feature = "tls")]
    pub(super) certificates: Option<Certificates>,
    pub(super) _port: Port,
    pub(super) _scratch: Scratch,
}

impl MySqlServer {
    /// The `locks` database.
    pub fn database(&self) -> &MySqlDatabase {
        &self.database
    }

    /// The URL of the `locks` database.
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

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        self.process.log()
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
    pub async fn create_database(&self) -> io::Result<MySqlDatabase> {
        let name = format!("test_{:x}", fastrand::u64(..));
        self.database.execute(&format!("CREATE DATABASE {name}")).await?;
        Ok(MySqlDatabase { name, ..self.database.clone() })
    }

    /// Kills the server with SIGKILL, and waits until it is gone.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// Stops the server with SIGSTOP.
    ///
    /// # Errors
    ///
    /// If it is not running.
    pub fn freeze(&self) -> io::Result<()> {
        self.process.freeze()
    }

    /// Lets a frozen server go on.
    ///
    /// # Errors
    ///
    /// If it is not running.
    pub fn thaw(&self) -> io::Result<()> {
        self.process.thaw()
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
        self.process.start().await?;
        if self.is_replica.load(Ordering::Relaxed) {
            self.database.execute("SET GLOBAL read_only = ON").await?;
        }
        Ok(())
    }
}

impl fmt::Debug for MySqlServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySqlServer").field("address", &self.address()).finish_non_exhaustive()
    }
}
