//! One running server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;

use super::launch::{self, URL_OPTIONS};
#[cfg(feature = "tls")]
use crate::servers::certificates::Certificates;
use crate::servers::cleanup::Scratch;
use crate::servers::host::Host;
use crate::servers::port::Port;

/// A throw-away Redis or Valkey server on loopback.
///
/// It belongs to no runtime, and is removed when dropped or when the test process dies.
pub struct RedisServer {
    // Dropped first, so that the server is gone before its port and directory.
    pub(super) host: Host,
    pub(super) port: Port,
    pub(super) password: Option<String>,
    pub(super) socket: Option<PathBuf>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Tls>,
    /// A restart loads the library again.
    #[cfg(target_os = "linux")]
    pub(super) _clocks: Option<crate::servers::clocks::ShiftedClocks>,
    pub(super) scratch: Scratch,
}

impl RedisServer {
    /// `redis://127.0.0.1:PORT?restart_grace=0s`, with the password if there is one.
    pub fn url(&self) -> String {
        self.url_via(self.address())
    }

    /// The URL that reaches this server through a [`Proxy`](crate::Proxy) at `address`.
    pub fn url_via(&self, address: SocketAddr) -> String {
        self.tcp_url("redis", address)
    }

    /// The `redis+unix://` URL, if the builder asked for a socket.
    pub fn unix_url(&self) -> Option<String> {
        let socket = self.socket_path()?.display();
        let password = self.encoded_password().map(|password| format!("&pass={password}"));
        Some(format!("redis+unix://{socket}?{URL_OPTIONS}{}", password.unwrap_or_default()))
    }

    /// The Unix socket, if the builder asked for one.
    pub fn socket_path(&self) -> Option<&Path> {
        self.socket.as_deref()
    }

    /// The `rediss://` URL, if the builder asked for TLS.
    #[cfg(feature = "tls")]
    pub fn tls_url(&self) -> Option<String> {
        Some(self.tcp_url("rediss", self.tls_address()?))
    }

    /// Where the server listens for TLS, if the builder asked for it.
    #[cfg(feature = "tls")]
    pub fn tls_address(&self) -> Option<SocketAddr> {
        Some(self.tls.as_ref()?.port.address())
    }

    /// What a TLS client needs, if the builder asked for TLS.
    #[cfg(feature = "tls")]
    pub fn certificates(&self) -> Option<&Certificates> {
        Some(&self.tls.as_ref()?.certificates)
    }

    /// Where the server listens for plain TCP.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The id of the local process; `None` in Docker or while it is down.
    pub fn pid(&self) -> Option<u32> {
        self.host.pid()
    }

    /// What the server has logged.
    pub fn log(&self) -> String {
        self.host.log()
    }

    /// A new plain connection, with no response timeout.
    ///
    /// # Errors
    ///
    /// If the server is down.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn connection(&self) -> io::Result<MultiplexedConnection> {
        connect(&self.url()).await
    }

    /// Kills the server with SIGKILL and waits until it is gone.
    ///
    /// # Errors
    ///
    /// If Docker refuses.
    pub fn kill(&self) -> io::Result<()> {
        self.host.kill()
    }

    /// Stops the server's process: connections stay open and nothing is answered.
    ///
    /// # Errors
    ///
    /// If the server is down.
    pub fn freeze(&self) -> io::Result<()> {
        self.host.freeze()
    }

    /// Lets a frozen server run again.
    ///
    /// # Errors
    ///
    /// If the server is down.
    pub fn thaw(&self) -> io::Result<()> {
        self.host.thaw()
    }

    /// Kills the server if it runs, and starts it empty on the same port.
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
        launch::erase_data(self.scratch.path())?;
        self.host.start().await
    }

    /// Like [`restart`](Self::restart), but the server loads its snapshot or append-only file,
    /// such as the one that `SAVE` left. Returns once it has loaded.
    ///
    /// # Errors
    ///
    /// If the server does not come back, or runs in Docker, where it keeps no files.
    ///
    /// # Cancel safety
    ///
    /// The server may be left down or starting; call this again.
    pub async fn restart_from_snapshot(&self) -> io::Result<()> {
        if !matches!(self.host, Host::Local(_)) {
            let message = "a container keeps no snapshot: start the server with `local()`";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        self.kill()?;
        self.host.start().await
    }

    fn tcp_url(&self, scheme: &str, address: SocketAddr) -> String {
        let login = self.encoded_password().map(|password| format!(":{password}@"));
        format!("{scheme}://{}{address}?{URL_OPTIONS}", login.unwrap_or_default())
    }

    fn encoded_password(&self) -> Option<impl fmt::Display> {
        Some(utf8_percent_encode(self.password.as_ref()?, NON_ALPHANUMERIC))
    }
}

impl fmt::Debug for RedisServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisServer").field("address", &self.address()).finish_non_exhaustive()
    }
}

/// Connects without the client's default timeouts, which a busy test machine can exceed.
pub(super) async fn connect(url: &str) -> io::Result<MultiplexedConnection> {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = redis::Client::open(url).map_err(io::Error::other)?;
    client.get_multiplexed_async_connection_with_config(&config).await.map_err(io::Error::other)
}

#[cfg(feature = "tls")]
pub(super) struct Tls {
    pub(super) port: Port,
    certificates: Certificates,
}

#[cfg(feature = "tls")]
impl Tls {
    /// Writes new certificates into `directory`, and points `arguments` at them.
    pub(super) fn prepare(directory: &Path, arguments: &mut launch::Arguments) -> io::Result<Self> {
        let (port, certificates) = (Port::any()?, Certificates::generate()?);
        arguments.set("tls-port", port.number()).set("tls-auth-clients", "optional");
        for (directive, pem) in [
            ("tls-ca-cert-file", &certificates.ca),
            ("tls-cert-file", &certificates.server_certificate),
            ("tls-key-file", &certificates.server_key),
        ] {
            let file = directory.join(directive).with_extension("pem");
            std::fs::write(&file, pem)?;
            arguments.set(directive, file.display());
        }
        Ok(Self { port, certificates })
    }
}
