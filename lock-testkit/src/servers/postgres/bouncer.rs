//! PgBouncer in front of a test server.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{fmt, fs};

use super::database::PostgresDatabase;
use super::database::USER;
use super::server::PostgresServer;
use crate::servers::cleanup::Scratch;
use crate::servers::port::{self, Port};
use crate::servers::process::Process;

/// A throw-away local PgBouncer in transaction mode, for every database of one server.
pub struct PgBouncer {
    // Dropped first, so that the process is gone before its port and directory.
    process: Process,
    database: PostgresDatabase,
    port: Port,
    _scratch: Scratch,
}

impl PgBouncer {
    /// Starts a pooler in front of `server`.
    ///
    /// # Errors
    ///
    /// If `pgbouncer` is not installed, or exits; the error then holds its log.
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started pooler is removed.
    pub async fn start(server: &PostgresServer) -> io::Result<Self> {
        port::retry_if_taken(|| Self::start_once(server.database())).await
    }

    async fn start_once(database: &PostgresDatabase) -> io::Result<Self> {
        let binary = which::which("pgbouncer").or_else(|_| which::which("/usr/sbin/pgbouncer"));
        let binary =
            binary.map_err(|_| io::Error::new(ErrorKind::NotFound, "found no pgbouncer"))?;
        let (scratch, port) = (Scratch::new()?, Port::any()?);
        let users = format!("\"{USER}\" \"{}\"\n", database.password);
        for (name, text) in [("users", users), ("pgbouncer.ini", config(database.address, &port))] {
            let file = scratch.path().join(name);
            fs::write(&file, text)?;
            // The pooler may run as another user. The directory keeps everyone else out.
            fs::set_permissions(file, fs::Permissions::from_mode(0o644))?;
        }

        let mut command = Command::new(binary);
        crate::servers::user::drop_root(command.arg("pgbouncer.ini"), scratch.path())?;
        let process = Process::new(command, scratch.path(), "process up");
        process.start().await?;
        Ok(Self { process, database: database.clone(), port, _scratch: scratch })
    }

    /// The URL of the `postgres` database through the pooler. For another database use
    /// [`PostgresDatabase::url_via`].
    pub fn url(&self) -> String {
        self.database.url_via(self.address())
    }

    /// Where the pooler listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The id of the process, while it runs.
    pub fn pid(&self) -> Option<u32> {
        self.process.pid()
    }
}

impl fmt::Debug for PgBouncer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PgBouncer").field("address", &self.address()).finish_non_exhaustive()
    }
}

/// Round robin moves a client between sessions at once, which exposes reliance on session state.
fn config(server: SocketAddr, port: &Port) -> String {
    let (host, server_port, port) = (server.ip(), server.port(), port.number());
    format!(
        "[databases]
* = host={host} port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
max_client_conn = 500
server_round_robin = 1
server_login_retry = 1
server_idle_timeout = 5
"
    )
}
