//! A loopback TCP proxy that injects network faults.
//!
//! It uses plain threads: they keep running while the test's runtime is blocked, and they sleep
//! far more precisely than tokio's millisecond timer.

mod relay;
mod state;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fmt, io};

pub use state::ProxyStats;
#[cfg(any(feature = "redis-local", feature = "etcd-local"))]
pub(crate) use state::Source;
use state::{Faults, Shared};

/// A TCP proxy on loopback that delays, drops, goes silent and cuts on command.
///
/// Faults add up, apply to present and future connections, and last until [`heal`](Self::heal).
/// The proxy needs no runtime, and stops when dropped.
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

impl Proxy {
    /// Listens on a free loopback port and forwards each connection to `upstream`.
    ///
    /// # Errors
    ///
    /// If the system has no port or thread to spare.
    pub fn start(upstream: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared::new(upstream));
        let acceptor = relay::spawn({
            let shared = Arc::clone(&shared);
            move || relay::accept(&listener, &shared)
        })?;
        Ok(Self { address, shared, acceptor: Some(acceptor) })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Holds bytes back for `delay` in each direction, so a round trip takes twice that longer.
    ///
    /// Order is kept and the delays of pipelined requests overlap, as on a long wire. Bytes
    /// already on their way keep the delay they arrived under.
    pub fn delay(&self, delay: Duration) {
        self.shared.change(|state| {
            state.faults.request_delay = delay;
            state.faults.reply_delay = delay;
        });
    }

    /// Like [`delay`](Self::delay), for replies only.
    pub fn delay_replies(&self, delay: Duration) {
        self.shared.change(|state| state.faults.reply_delay = delay);
    }

    /// Forwards requests and discards replies.
    ///
    /// A connection that has lost a reply never delivers another, even after [`heal`](Self::heal).
    pub fn drop_replies(&self) {
        self.shared.change(|state| state.faults.drop_replies = true);
    }

    /// Accepts connections and forwards nothing, not even a close.
    ///
    /// A connection that has lost bytes stays open and silent after [`heal`](Self::heal), like a
    /// half-open socket. [`cut`](Self::cut) closes it.
    pub fn go_silent(&self) {
        self.shared.change(|state| state.faults.silent = true);
    }

    /// Closes the present connections and discards the bytes they hold back. New ones work.
    pub fn cut(&self) {
        self.shared.change(|state| state.cut(|_| true));
    }

    /// Closes the present connections, and each new one as soon as it is made.
    pub fn refuse(&self) {
        self.shared.change(|state| {
            state.faults.refuse = true;
            state.cut(|_| true);
        });
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.shared.change(|state| {
            let silent_sources = std::mem::take(&mut state.faults.silent_sources);
            state.faults = Faults { silent_sources, ..Faults::default() };
        });
    }

    /// Goes silent for exactly these clients. Those let back in lose their damaged connections,
    /// so that they reconnect at once.
    #[cfg(any(feature = "redis-local", feature = "etcd-local"))]
    pub(crate) fn silence_sources(&self, sources: Vec<Source>) {
        self.shared.change(|state| {
            let mut freed = std::mem::take(&mut state.faults.silent_sources);
            freed.retain(|source| !sources.contains(source));
            state.cut(|link| link.damage != state::Damage::None && freed.contains(&link.source));
            state.faults.silent_sources = sources;
        });
    }

    /// Knows each client by the text that follows `header` in its requests.
    #[cfg(feature = "etcd-local")]
    pub(crate) fn name_sources_by(&self, header: &'static str) {
        self.shared.change(|state| state.name_header = Some(header));
    }

    /// Sends new connections to `upstream`. Present ones stay where they are.
    pub fn set_upstream(&self, upstream: SocketAddr) {
        self.shared.change(|state| state.upstream = upstream);
    }

    /// The counters as they are now.
    pub fn stats(&self) -> ProxyStats {
        *self.shared.stats.borrow()
    }

    /// Waits until the counters satisfy `condition`, and returns them.
    ///
    /// # Cancel safety
    ///
    /// Safe. It has no deadline of its own.
    pub async fn wait_until(&self, mut condition: impl FnMut(&ProxyStats) -> bool) -> ProxyStats {
        let mut updates = self.shared.stats.subscribe();
        loop {
            let stats = *updates.borrow_and_update();
            if condition(&stats) {
                return stats;
            }
            // `self` keeps the sender alive, so this cannot fail.
            let _ = updates.changed().await;
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.change(|state| {
            state.stopped = true;
            state.cut(|_| true);
        });
        // Only a connection wakes a thread that is blocked in `accept`.
        if TcpStream::connect(self.address).is_ok() {
            let _ = self.acceptor.take().map(JoinHandle::join);
        }
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy")
            .field("address", &self.address)
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
