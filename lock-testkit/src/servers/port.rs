//! Loopback ports that no parallel test can take.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use tokio::net::TcpSocket;

const ATTEMPTS: usize = 8;

/// A port set aside for one server, also while that server is down.
#[derive(Debug)]
pub(super) struct Port {
    address: SocketAddr,
    _placeholder: Option<TcpSocket>,
}

impl Port {
    /// Reserves `address`; port 0 picks a free one.
    pub(super) fn reserve(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(address)?;
        // Linux gives a bound port to nobody who asks for a free one, yet lets a server that
        // names it listen there. Other systems would refuse the server too, so they rely on
        // `retry_if_taken`.
        socket.set_reuseaddr(true)?;
        let address = socket.local_addr()?;
        Ok(Self { address, _placeholder: cfg!(target_os = "linux").then_some(socket) })
    }

    pub(super) fn any() -> io::Result<Self> {
        Self::reserve(([127, 0, 0, 1], 0).into())
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn number(&self) -> u16 {
        self.address.port()
    }
}

/// Repeats `start`, which picks new ports each time, while it fails for a port that is taken.
pub(super) async fn retry_if_taken<T, F>(start: impl Fn() -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    for _ in 1..ATTEMPTS {
        match start().await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            outcome => return outcome,
        }
    }
    start().await
}

/// The error for a server that did not start and said `output`.
pub(super) fn start_failure(output: String) -> io::Error {
    let taken = ["already in use", "already allocated"].iter().any(|text| output.contains(text));
    io::Error::new(if taken { ErrorKind::AddrInUse } else { ErrorKind::Other }, output)
}
