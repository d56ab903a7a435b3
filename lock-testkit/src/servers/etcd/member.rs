//! One member's process.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fmt, io};

use crate::proxy::Proxy;
use crate::servers::cleanup::Scratch;
use crate::servers::port::Port;
use crate::servers::process::Process;

/// One member of an [`EtcdCluster`](crate::EtcdCluster).
pub struct EtcdMember {
    // Dropped first, so that the server is gone before its ports and directory.
    pub(super) process: Process,
    pub(super) sockets: Sockets,
    pub(super) scratch: Scratch,
}

pub(super) struct Sockets {
    pub(super) clients: Port,
    pub(super) peers: Port,
    /// What the other members dial.
    pub(super) relay: Proxy,
}

impl Sockets {
    pub(super) fn reserve() -> io::Result<Self> {
        let peers = Port::any()?;
        let relay = Proxy::start(peers.address())?;
        relay.name_sources_by("X-Peerurls: ");
        Ok(Self { clients: Port::any()?, peers, relay })
    }

    pub(super) fn peer_url(&self) -> String {
        format!("http://{}", self.relay.address())
    }
}

impl EtcdMember {
    /// Where it listens for clients.
    pub fn address(&self) -> SocketAddr {
        self.sockets.clients.address()
    }

    /// Its process id, while it runs.
    pub fn pid(&self) -> Option<u32> {
        self.process.pid()
    }

    /// Where it keeps its data, which a test may replace while it is down.
    pub fn data_directory(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Kills it with SIGKILL, and waits until it is gone.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// Stops it with SIGSTOP.
    ///
    /// # Errors
    ///
    /// If it is not running.
    pub fn freeze(&self) -> io::Result<()> {
        self.process.freeze()
    }

    /// Lets a frozen member go on.
    ///
    /// # Errors
    ///
    /// If it is not running.
    pub fn thaw(&self) -> io::Result<()> {
        self.process.thaw()
    }

    /// Kills it if it runs, starts it on the same ports, and waits until it has joined a majority.
    ///
    /// # Errors
    ///
    /// If it does not come back.
    ///
    /// # Cancel safety
    ///
    /// It may be left down or starting; call this again.
    pub async fn restart(&self) -> io::Result<()> {
        self.process.start().await
    }
}

impl fmt::Debug for EtcdMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdMember").field("address", &self.address()).finish_non_exhaustive()
    }
}
