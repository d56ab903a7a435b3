//! The threads that move bytes. Each direction has a reader and a writer, so that a chunk being
//! held back does not stop the next one from starting its own delay.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::state::{Damage, Direction, Link, LinkId, Shared, Source};

const CHUNK_BYTES: usize = 64 * 1024;
/// Past this many chunks in one direction the sender feels back pressure.
const CHUNKS_IN_FLIGHT: usize = 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(10);

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name("lock-test-proxy".into()).spawn(work)
}

pub(super) fn accept(listener: &TcpListener, shared: &Arc<Shared>) {
    for id in 0.. {
        let accepted = listener.accept();
        if shared.state().stopped {
            return;
        }
        match accepted {
            Ok((client, peer)) => admit(shared, id, Arc::new(client), peer.ip()),
            Err(_) => thread::sleep(ACCEPT_RETRY),
        }
    }
}

fn admit(shared: &Arc<Shared>, id: LinkId, client: Arc<TcpStream>, source: IpAddr) {
    let mut state = shared.state();
    if state.faults.refuse || state.stopped {
        shared.stats.send_modify(|stats| stats.connections_refused += 1);
        return;
    }
    let link = Link {
        source: Source::Address(source),
        sockets: vec![Arc::clone(&client)],
        damage: Damage::None,
    };
    state.links.insert(id, link);
    let upstream = state.upstream;
    drop(state);

    let open = OpenConnection::count(Arc::clone(shared));
    let relay = Relay { shared: Arc::clone(shared), id };
    // If there is no thread, dropping `relay` closes the connection.
    let _ = spawn(move || {
        if relay.run(&client, upstream, open).is_err() {
            relay.shared.outlast_silence(id);
        }
    });
}

/// Counts in `connections_open` while it lives.
struct OpenConnection(Arc<Shared>);

impl OpenConnection {
    fn count(shared: Arc<Shared>) -> Self {
        shared.stats.send_modify(|stats| {
            stats.connections_accepted += 1;
            stats.connections_open += 1;
        });
        Self(shared)
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.stats.send_modify(|stats| stats.connections_open -= 1);
    }
}

struct Chunk {
    bytes: Vec<u8>,
    arrived: Instant,
    delay: Duration,
}

struct Relay {
    shared: Arc<Shared>,
    id: LinkId,
}

impl Relay {
    fn run(
        &self,
        client: &TcpStream,
        upstream: SocketAddr,
        open: OpenConnection,
    ) -> io::Result<()> {
        let server = Arc::new(TcpStream::connect(upstream)?);
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        match self.shared.state().links.get_mut(&self.id) {
            Some(link) => link.sockets.push(Arc::clone(&server)),
            None => return Ok(()),
        }

        let server = &*server;
        let (request_sender, requests) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        let (reply_sender, replies) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        thread::scope(|scope| {
            scope.spawn(move || {
                self.read(client, Direction::Request, &request_sender);
                drop(open);
            });
            scope.spawn(move || self.write(server, Direction::Request, requests));
            scope.spawn(move || self.read(server, Direction::Reply, &reply_sender));
            self.write(client, Direction::Reply, replies);
        });
        Ok(())
    }

    fn read(&self, mut from: &TcpStream, direction: Direction, chunks: &SyncSender<Chunk>) {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let bytes = match from.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => return,
                Ok(length) => buffer[..length].to_vec(),
            };
            let arrived = Instant::now();
            let delay = match direction {
                Direction::Request => {
                    let mut state = self.shared.state();
                    state.identify(self.id, &bytes);
                    state.faults.request_delay
                }
                Direction::Reply => self.shared.state().faults.reply_delay,
            };
            self.shared.stats.send_modify(|stats| match direction {
                Direction::Request => stats.requests_received += 1,
                Direction::Reply => stats.replies_received += 1,
            });
            if chunks.send(Chunk { bytes, arrived, delay }).is_err() {
                return;
            }
        }
    }

    fn write(&self, mut to: &TcpStream, direction: Direction, chunks: Receiver<Chunk>) {
        for Chunk { bytes, arrived, delay } in chunks {
            if let Some(remaining) = delay.checked_sub(arrived.elapsed()) {
                self.shared.hold(self.id, remaining);
            }
            let passes = self.shared.state().passes(self.id, direction);
            let forwarded = passes && to.write_all(&bytes).is_ok();
            self.shared.stats.send_modify(|stats| match (direction, forwarded) {
                (Direction::Request, true) => stats.requests_forwarded += 1,
                (Direction::Request, false) => stats.requests_dropped += 1,
                (Direction::Reply, true) => stats.replies_forwarded += 1,
                (Direction::Reply, false) => stats.replies_dropped += 1,
            });
        }
        self.shared.outlast_silence(self.id);
        // A client may close its half and still read; a server that closes is finished.
        let _ = to.shutdown(match direction {
            Direction::Request => Shutdown::Write,
            Direction::Reply => Shutdown::Both,
        });
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.change(|state| drop(state.links.remove(&self.id)));
    }
}
