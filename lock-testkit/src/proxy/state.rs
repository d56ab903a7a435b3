//! What the controls and the relay threads share: faults, connections and counters.

use std::collections::HashMap;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::watch;

/// What a [`Proxy`](super::Proxy) has seen since it started.
///
/// Requests and replies count chunks: what one read from the socket returned. A chunk counts as
/// forwarded just after it is written, so await these with
/// [`wait_until`](super::Proxy::wait_until).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProxyStats {
    /// Connections that neither the client nor the proxy has closed.
    pub connections_open: u64,
    /// Connections let in.
    pub connections_accepted: u64,
    /// Connections closed on arrival.
    pub connections_refused: u64,
    /// Chunks read from clients, including those still held back.
    pub requests_received: u64,
    /// Chunks written to the server.
    pub requests_forwarded: u64,
    /// Chunks from clients that were discarded.
    pub requests_dropped: u64,
    /// Chunks read from the server, including those still held back.
    pub replies_received: u64,
    /// Chunks written to clients.
    pub replies_forwarded: u64,
    /// Chunks from the server that were discarded.
    pub replies_dropped: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Request,
    Reply,
}

/// Who opened a connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Source {
    Address(IpAddr),
    /// What it has called itself in an HTTP header, where all have one address.
    Name(String),
}

#[derive(Default)]
pub(super) struct Faults {
    pub(super) request_delay: Duration,
    pub(super) reply_delay: Duration,
    pub(super) drop_replies: bool,
    pub(super) silent: bool,
    /// A partition between the nodes of a group, which only the group ends.
    pub(super) silent_sources: Vec<Source>,
    pub(super) refuse: bool,
}

impl Faults {
    pub(super) fn silences(&self, source: &Source) -> bool {
        self.silent || self.silent_sources.contains(source)
    }
}

/// What a connection has stopped carrying for good, because a gap would corrupt the stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Damage {
    None,
    Replies,
    Both,
}

pub(super) struct Link {
    pub(super) source: Source,
    pub(super) sockets: Vec<Arc<TcpStream>>,
    pub(super) damage: Damage,
}

impl Drop for Link {
    fn drop(&mut self) {
        for socket in &self.sockets {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

pub(super) type LinkId = u64;

pub(super) struct State {
    pub(super) upstream: SocketAddr,
    pub(super) faults: Faults,
    pub(super) links: HashMap<LinkId, Link>,
    pub(super) stopped: bool,
    /// What comes before a client's name in its requests.
    pub(super) name_header: Option<&'static str>,
}

impl State {
    pub(super) fn cut(&mut self, doomed: impl Fn(&Link) -> bool) {
        self.links.retain(|_, link| !doomed(link));
    }

    pub(super) fn identify(&mut self, id: LinkId, request: &[u8]) {
        let (Some(header), Some(link)) = (self.name_header, self.links.get_mut(&id)) else {
            return;
        };
        let request = String::from_utf8_lossy(request);
        if let Some(name) = request.split_once(header).and_then(|(_, rest)| rest.lines().next()) {
            link.source = Source::Name(name.to_owned());
        }
    }

    /// Whether a chunk may go through now. One that may not damages its connection.
    pub(super) fn passes(&mut self, id: LinkId, direction: Direction) -> bool {
        let Some(link) = self.links.get_mut(&id) else { return false };
        if self.faults.silences(&link.source) {
            link.damage = Damage::Both;
        }
        match (link.damage, direction) {
            (Damage::Both, _) | (Damage::Replies, Direction::Reply) => false,
            (Damage::None, Direction::Reply) if self.faults.drop_replies => {
                link.damage = Damage::Replies;
                false
            }
            _ => true,
        }
    }
}

pub(super) struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    pub(super) stats: watch::Sender<ProxyStats>,
}

impl Shared {
    pub(super) fn new(upstream: SocketAddr) -> Self {
        let state = State {
            upstream,
            faults: Faults::default(),
            links: HashMap::new(),
            stopped: false,
            name_header: None,
        };
        Self { state: Mutex::new(state), changed: Condvar::new(), stats: watch::Sender::default() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    /// Sleeps for `delay`, or until the connection is cut.
    pub(super) fn hold(&self, id: LinkId, delay: Duration) {
        let is_open = |state: &mut State| state.links.contains_key(&id);
        self.changed.wait_while_for(&mut self.state(), is_open, delay);
    }

    /// Sleeps until the connection is no longer silenced, or is cut.
    pub(super) fn outlast_silence(&self, id: LinkId) {
        self.changed.wait_while(&mut self.state(), |state| {
            state.links.get(&id).is_some_and(|link| state.faults.silences(&link.source))
        });
    }
}
