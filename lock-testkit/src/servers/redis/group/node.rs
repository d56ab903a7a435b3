//! One process of a group.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, io};

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, Pipeline, ToRedisArgs};

use super::network::{self, Endpoint, Interface, Reach};
use crate::proxy::Proxy;
use crate::servers::cleanup::Scratch;
use crate::servers::port::Port;
use crate::servers::process::Process;
use crate::servers::redis::launch::{self, URL_OPTIONS};
use crate::servers::redis::server::connect;

/// Bounds a command to a node that is frozen while the command runs.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

/// A primary, replica or sentinel in a group. Two are equal when they are the same node.
pub struct RedisNode {
    // Dropped first, so that the server is gone before its ports and directory.
    pub(super) process: Process,
    pub(super) frozen: AtomicBool,
    pub(super) interface: Interface,
    pub(super) clients: Endpoint,
    pub(super) bus: Option<Endpoint>,
    pub(super) _ports: (Port, Option<Port>),
    /// A restart loads the library again.
    #[cfg(target_os = "linux")]
    pub(super) _clocks: Option<crate::servers::clocks::ShiftedClocks>,
    pub(super) scratch: Scratch,
}

impl RedisNode {
    /// The address that clients and peers know this node by.
    pub fn address(&self) -> SocketAddr {
        self.clients.announced()
    }

    /// The URL of this node as a standalone server.
    pub fn url(&self) -> String {
        format!("redis://{}?{URL_OPTIONS}", self.address())
    }

    /// The proxy at [`address`](Self::address), which carries clients, sentinels and replication.
    /// A direct group has none.
    pub fn proxy(&self) -> Option<&Proxy> {
        self.clients.proxy.as_deref()
    }

    /// The id of the process; `None` while it is down.
    pub fn pid(&self) -> Option<u32> {
        self.process.pid()
    }

    /// What the node has logged since it last started.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Whether the node is running, not frozen and neither cut off nor split off.
    pub fn is_available(&self) -> bool {
        self.pid().is_some()
            && !self.frozen.load(Ordering::SeqCst)
            && self.interface.reach() == Reach::Everyone
    }

    /// A new plain connection. It bypasses the proxy, so it reaches a node that is cut off.
    ///
    /// # Errors
    ///
    /// If the node is down.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn connection(&self) -> io::Result<MultiplexedConnection> {
        connect(&format!("redis://{}", self.clients.direct)).await
    }

    /// Kills the node with SIGKILL and waits until it is gone.
    ///
    /// # Errors
    ///
    /// None at present; the signature matches [`RedisServer::kill`](crate::RedisServer::kill).
    pub fn kill(&self) -> io::Result<()> {
        self.process.kill();
        self.frozen.store(false, Ordering::SeqCst);
        Ok(())
    }

    /// Stops the node's process: connections stay open and nothing is answered.
    ///
    /// # Errors
    ///
    /// If the node is down.
    pub fn freeze(&self) -> io::Result<()> {
        self.process.freeze().map(|()| self.frozen.store(true, Ordering::SeqCst))
    }

    /// Lets a frozen node run again.
    ///
    /// # Errors
    ///
    /// If the node is down.
    pub fn thaw(&self) -> io::Result<()> {
        self.process.thaw().map(|()| self.frozen.store(false, Ordering::SeqCst))
    }

    /// Kills the node if it runs, and starts it empty, at the same address and in its last role.
    ///
    /// # Errors
    ///
    /// If the node does not come back.
    ///
    /// # Cancel safety
    ///
    /// The node may be left down or starting; call this again.
    pub async fn restart(&self) -> io::Result<()> {
        self.kill()?;
        launch::erase_data(self.scratch.path())?;
        self.process.start().await
    }

    /// Like [`restart`](Self::restart), but the node loads its snapshot or append-only file.
    ///
    /// # Errors
    ///
    /// If the node does not come back.
    ///
    /// # Cancel safety
    ///
    /// The node may be left down or starting; call this again.
    pub async fn restart_from_snapshot(&self) -> io::Result<()> {
        self.kill()?;
        self.process.start().await
    }

    /// Silences every link between this node and anyone else, clients included.
    ///
    /// # Errors
    ///
    /// In a direct group.
    pub fn cut_off(&self) -> io::Result<()> {
        self.interface.set_reach(Reach::Nobody)
    }

    /// Silences every link between this node and the other nodes, sentinels included. Clients
    /// still reach it.
    ///
    /// # Errors
    ///
    /// In a direct group.
    pub fn cut_off_from_peers(&self) -> io::Result<()> {
        self.interface.set_reach(Reach::ClientsOnly)
    }

    /// Ends a cut or this node's part in a split, and closes the connections that lost bytes to it.
    ///
    /// # Errors
    ///
    /// None at present; the signature matches the other controls.
    pub fn reconnect(&self) -> io::Result<()> {
        self.interface.set_reach(Reach::Everyone)
    }

    /// Runs `command`, whose words are separated by spaces, followed by `arguments`.
    pub(super) async fn ask<T: FromRedisValue>(
        &self,
        command: &str,
        arguments: impl ToRedisArgs,
    ) -> io::Result<T> {
        let mut request = redis::Cmd::new();
        request.arg(command.split(' ').collect::<Vec<_>>()).arg(arguments);
        let reply = self.ask_all(redis::pipe().add_command(request)).await;
        reply.map(|(value,)| value)
    }

    /// Like [`ask`](Self::ask), for a command that is all words.
    pub(super) async fn run<T: FromRedisValue>(&self, command: &str) -> io::Result<T> {
        self.ask(command, None::<&str>).await
    }

    pub(super) async fn ask_all<T: FromRedisValue>(&self, commands: &Pipeline) -> io::Result<T> {
        let exchange = async {
            commands.query_async(&mut self.connection().await?).await.map_err(io::Error::other)
        };
        let reply = tokio::time::timeout(COMMAND_TIMEOUT, exchange).await?;
        reply.map_err(|error| io::Error::other(format!("{}: {error}", self.address())))
    }
}

impl PartialEq for RedisNode {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for RedisNode {}

impl fmt::Debug for RedisNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisNode").field(&self.address()).finish()
    }
}

pub(super) async fn start_all(nodes: &[RedisNode]) -> io::Result<()> {
    for node in nodes {
        node.process.start().await?;
    }
    Ok(())
}

/// Parts the nodes of `side` from the rest of `group`.
pub(super) fn split<'a>(
    group: impl Iterator<Item = &'a RedisNode>,
    side: &[&RedisNode],
) -> io::Result<()> {
    let group: Vec<_> = group.collect();
    if let Some(stranger) = side.iter().find(|node| !group.contains(node)) {
        let message = format!("{stranger:?} belongs to another group");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    network::split(&side.iter().map(|node| &node.interface).collect::<Vec<_>>())
}

pub(super) fn available(nodes: &[RedisNode]) -> Vec<&RedisNode> {
    nodes.iter().filter(|node| node.is_available()).collect()
}

/// The node that announces `port`.
pub(super) fn at_port(nodes: &[RedisNode], port: u16) -> io::Result<&RedisNode> {
    let node = nodes.iter().find(|node| node.address().port() == port);
    node.ok_or_else(|| io::Error::other(format!("no node has port {port}")))
}

/// `host:port,host:port`, as in a URL.
pub(super) fn address_list(nodes: &[RedisNode]) -> String {
    nodes.iter().map(|node| node.address().to_string()).collect::<Vec<_>>().join(",")
}

/// The one answer that all nodes gave.
pub(super) fn unanimous<T: PartialEq + fmt::Debug>(mut answers: Vec<T>) -> io::Result<T> {
    answers.dedup();
    match <[T; 1]>::try_from(answers) {
        Ok([answer]) => Ok(answer),
        Err(answers) => Err(io::Error::other(format!("no single answer among {answers:?}"))),
    }
}
