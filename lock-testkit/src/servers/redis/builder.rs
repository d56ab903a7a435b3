//! The options of a single server, and starting it.

use std::path::PathBuf;
use std::process::Command;
use std::{fmt, io};

use super::RedisServer;
use super::launch::{self, Arguments, READY_LINE};
#[cfg(feature = "tls")]
use super::server::Tls;
use crate::servers::cleanup::Scratch;
use crate::servers::port::{self, Port};
use crate::servers::process::Process;

/// Options for a [`RedisServer`].
#[derive(Clone, Default)]
#[must_use]
pub struct RedisServerBuilder {
    binary: Option<PathBuf>,
    extra: Arguments,
    password: Option<String>,
    unix_socket: bool,
    #[cfg(feature = "tls")]
    tls: bool,
}

impl RedisServerBuilder {
    /// Runs a local binary, never Docker.
    pub fn local(self) -> Self {
        self
    }

    /// Runs this local `redis-server` or `valkey-server`.
    pub fn binary(mut self, binary: impl Into<PathBuf>) -> Self {
        self.binary = Some(binary.into());
        self.local()
    }

    /// Sets a configuration directive that takes one value: `config("maxmemory", "10mb")`.
    pub fn config(mut self, name: &str, value: impl ToString) -> Self {
        self.extra.set(name, value);
        self
    }

    /// Adds command-line arguments as they are: `args(["--rename-command", "INFO", ""])`.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.extra.0.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Requires this password. The server's URLs and connections carry it.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.password = Some(password.into());
        self
    }

    /// Also listens on a Unix socket: see [`RedisServer::unix_url`].
    pub fn unix_socket(mut self) -> Self {
        self.unix_socket = true;
        self
    }

    /// Also listens for TLS, under a new private authority: see [`RedisServer::tls_url`].
    #[cfg(feature = "tls")]
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Like [`tls`](Self::tls), and demands the client certificate.
    #[cfg(feature = "tls")]
    pub fn mutual_tls(self) -> Self {
        self.tls().config("tls-auth-clients", "yes")
    }

    /// Starts the server and waits until it answers.
    ///
    /// # Errors
    ///
    /// If there is nothing to run, or the server exits; the error then holds its log.
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started server is removed.
    pub async fn start(self) -> io::Result<RedisServer> {
        port::retry_if_taken(|| self.start_once()).await
    }

    async fn start_once(&self) -> io::Result<RedisServer> {
        let scratch = Scratch::new()?;
        let port = Port::any()?;
        let mut arguments = Arguments::base("127.0.0.1", port.number());
        if let Some(password) = &self.password {
            arguments.set("requirepass", password);
        }
        let socket = self.unix_socket.then(|| scratch.path().join("redis.sock"));
        if let Some(socket) = &socket {
            arguments.set("unixsocket", socket.display());
        }
        #[cfg(feature = "tls")]
        let tls = self.tls.then(|| Tls::prepare(scratch.path(), &mut arguments)).transpose()?;
        arguments.for_data(&self.extra);

        let mut command = Command::new(launch::find_binary(self.binary.as_deref())?);
        command.args(arguments.0);
        let host = Process::new(command, scratch.path(), READY_LINE);
        host.start().await?;
        Ok(RedisServer {
            host,
            port,
            password: self.password.clone(),
            socket,
            #[cfg(feature = "tls")]
            tls,
            scratch,
        })
    }
}

impl fmt::Debug for RedisServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisServerBuilder").finish_non_exhaustive()
    }
}
