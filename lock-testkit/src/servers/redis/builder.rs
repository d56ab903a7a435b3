//! The options of a single server, and starting it.

use std::path::PathBuf;
use std::process::Command;
use std::{fmt, io};

use super::launch::{self, Arguments, READY_LINE};
use super::server::RedisServer;
#[cfg(feature = "tls")]
use super::server::Tls;
use crate::servers::cleanup::Scratch;
#[cfg(target_os = "linux")]
use crate::servers::clocks::ShiftedClocks;
#[cfg(feature = "docker")]
use crate::servers::container::{self, Container};
use crate::servers::host::{Host, Placement, Plan};
use crate::servers::port::{self, Port};
use crate::servers::process::Process;

/// Options for a [`RedisServer`].
#[derive(Clone, Default)]
#[must_use]
pub struct RedisServerBuilder {
    placement: Placement,
    binary: Option<PathBuf>,
    #[cfg(feature = "docker")]
    image: Option<String>,
    extra: Arguments,
    password: Option<String>,
    unix_socket: bool,
    #[cfg(target_os = "linux")]
    clocks: Option<ShiftedClocks>,
    #[cfg(feature = "tls")]
    tls: bool,
}

impl RedisServer {
    /// Starts a server from the local binary if there is one, else in Docker.
    ///
    /// # Errors
    ///
    /// As for [`RedisServerBuilder::start`].
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started server is removed.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Options for a server.
    pub fn builder() -> RedisServerBuilder {
        RedisServerBuilder::default()
    }
}

impl RedisServerBuilder {
    /// Runs a local binary, never Docker.
    pub fn local(mut self) -> Self {
        self.placement = Placement::Local;
        self
    }

    /// Runs in Docker: the image in `LOCK_TEST_REDIS_IMAGE`, else `redis:8`.
    #[cfg(feature = "docker")]
    pub fn docker(mut self) -> Self {
        self.placement = Placement::Docker;
        self
    }

    /// Runs this image in Docker. Its entry point must take the server's arguments, as those of
    /// `redis` and `valkey/valkey` do.
    #[cfg(feature = "docker")]
    pub fn image(mut self, image: impl Into<String>) -> Self {
        self.image = Some(image.into());
        self.docker()
    }

    /// Runs this local `redis-server` or `valkey-server`.
    pub fn binary(mut self, binary: impl Into<PathBuf>) -> Self {
        self.binary = Some(binary.into());
        self.local()
    }

    /// Runs a local server on these clocks.
    #[cfg(target_os = "linux")]
    pub fn clocks(mut self, clocks: &ShiftedClocks) -> Self {
        self.clocks = Some(clocks.clone());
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
        let named = launch::binary_from_environment().is_some();
        let plan = self.placement.plan(launch::find_binary(self.binary.as_deref()), named)?;
        let scratch = Scratch::new()?;
        let port = Port::any()?;
        let mut arguments = Arguments::base(plan.bind_address(), port.number());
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

        let host = match plan {
            Plan::Local(binary) => {
                let mut command = Command::new(binary);
                command.args(arguments.0);
                #[cfg(target_os = "linux")]
                command.envs(self.clocks.iter().flat_map(ShiftedClocks::environment));
                Host::local(Process::new(command, scratch.path(), READY_LINE)).await?
            }
            #[cfg(feature = "docker")]
            Plan::Docker => {
                #[cfg(target_os = "linux")]
                crate::servers::wait::require(
                    self.clocks.is_none(),
                    "shifted clocks need a local server",
                )?;
                let ports = vec![port.number()];
                #[cfg(feature = "tls")]
                let ports = [ports, tls.iter().map(|tls| tls.port.number()).collect()].concat();
                let needs_files = socket.is_some() || ports.len() > 1;
                let request = self.container(arguments, needs_files.then(|| scratch.path()));
                Host::Container(Container::run(request, ports, READY_LINE).await?)
            }
        };
        Ok(RedisServer {
            host,
            port,
            password: self.password.clone(),
            socket,
            #[cfg(feature = "tls")]
            tls,
            #[cfg(target_os = "linux")]
            _clocks: self.clocks.clone(),
            scratch,
        })
    }

    #[cfg(feature = "docker")]
    fn container(
        &self,
        mut arguments: Arguments,
        shared: Option<&std::path::Path>,
    ) -> container::Request {
        use rustix::process::{getegid, geteuid};
        use testcontainers::ImageExt;
        use testcontainers::core::Mount;

        // A tmpfs is empty after each restart.
        arguments.set("dir", "/tmp");
        let request = container::image(self.image.as_deref(), "LOCK_TEST_REDIS_IMAGE", "redis:8")
            .with_cmd(arguments.0)
            .with_mount(Mount::tmpfs_mount("/tmp").with_mode(0o1777));
        let Some(shared) = shared.map(|path| path.to_string_lossy()) else { return request };
        // As the test's own user the server can read the keys, and the test can use the socket.
        request.with_mount(Mount::bind_mount(&*shared, &*shared)).with_user(format!(
            "{}:{}",
            geteuid().as_raw(),
            getegid().as_raw()
        ))
    }
}

impl fmt::Debug for RedisServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisServerBuilder").finish_non_exhaustive()
    }
}
