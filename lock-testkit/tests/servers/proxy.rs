use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use lock_testkit::Proxy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const FOR_EVER: Duration = Duration::MAX;

/// A proxy whose upstream end the test plays itself.
struct Rig {
    proxy: Proxy,
    upstream: TcpListener,
}

impl Rig {
    async fn new() -> Self {
        let (upstream, address) = listen().await;
        Self { proxy: Proxy::start(address).unwrap(), upstream }
    }

    /// The client's and the server's end of a new connection that is known to work.
    async fn connect(&self) -> (TcpStream, TcpStream) {
        let mut client = TcpStream::connect(self.proxy.address()).await.unwrap();
        let (mut server, _) = self.upstream.accept().await.unwrap();
        client.set_nodelay(true).unwrap();
        let before = self.proxy.stats().requests_forwarded;
        pass(&mut client, &mut server, 0).await;
        self.proxy.wait_until(|stats| stats.requests_forwarded > before).await;
        (client, server)
    }
}

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn pass(from: &mut TcpStream, to: &mut TcpStream, byte: u8) {
    from.write_u8(byte).await.unwrap();
    assert_eq!(to.read_u8().await.unwrap(), byte);
}

async fn assert_closes_with_no_data(socket: &mut TcpStream) {
    assert!(socket.read_u8().await.is_err());
}

#[tokio::test]
async fn carries_a_large_stream_intact_and_passes_on_a_half_close() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.connect().await;
    rig.proxy.delay(Duration::from_millis(1));
    let sent: Vec<u8> = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
    let mut received = Vec::new();
    let send = async {
        client.write_all(&sent).await.unwrap();
        client.shutdown().await.unwrap();
    };
    tokio::join!(send, server.read_to_end(&mut received)).1.unwrap();
    assert!(sent == received);
    pass(&mut server, &mut client, 1).await;
}

#[tokio::test]
async fn delays_each_direction() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.connect().await;
    let delay = Duration::from_millis(30);
    rig.proxy.delay(delay);
    let started = Instant::now();
    pass(&mut client, &mut server, 1).await;
    pass(&mut server, &mut client, 2).await;
    assert!(started.elapsed() >= 2 * delay);
}

#[tokio::test]
async fn later_chunks_start_their_delay_while_earlier_ones_are_held() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.connect().await;
    rig.proxy.delay_replies(FOR_EVER);
    for count in 1..=5 {
        pass(&mut client, &mut server, 1).await;
        server.write_u8(2).await.unwrap();
        rig.proxy.wait_until(|stats| stats.replies_received == count).await;
    }
    rig.proxy.cut();
    assert_closes_with_no_data(&mut client).await;
    rig.proxy.wait_until(|stats| stats.replies_dropped == 5).await;
}

#[tokio::test]
async fn a_shorter_delay_does_not_reorder() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.connect().await;
    rig.proxy.delay(Duration::from_millis(100));
    client.write_u8(1).await.unwrap();
    rig.proxy.wait_until(|stats| stats.requests_received == 2).await;
    rig.proxy.heal();
    client.write_u8(2).await.unwrap();
    assert_eq!(server.read_u16().await.unwrap(), 0x0102);
}

#[tokio::test]
async fn a_connection_that_lost_a_reply_delivers_no_later_one() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.connect().await;
    rig.proxy.drop_replies();
    pass(&mut client, &mut server, 1).await;
    server.write_u8(2).await.unwrap();
    rig.proxy.wait_until(|stats| stats.replies_dropped == 1).await;
    rig.proxy.heal();
    server.write_u8(3).await.unwrap();
    drop(server);
    assert_closes_with_no_data(&mut client).await;
}

#[tokio::test]
async fn silence_ends_only_for_connections_that_lost_nothing() {
    let rig = Rig::new().await;
    let (mut idle, mut idle_server) = rig.connect().await;
    let (mut busy, mut busy_server) = rig.connect().await;
    rig.proxy.go_silent();
    busy.write_u8(1).await.unwrap();
    rig.proxy.wait_until(|stats| stats.requests_dropped == 1).await;
    rig.proxy.heal();
    pass(&mut idle, &mut idle_server, 2).await;
    busy.write_u8(3).await.unwrap();
    drop(busy);
    assert_closes_with_no_data(&mut busy_server).await;
}

#[tokio::test]
async fn silence_hides_a_close_until_it_ends() {
    let rig = Rig::new().await;
    let (client, mut server) = rig.connect().await;
    rig.proxy.go_silent();
    drop(client);
    rig.proxy.wait_until(|stats| stats.connections_open == 0).await;
    assert!(tokio::time::timeout(Duration::from_millis(50), server.read_u8()).await.is_err());
    rig.proxy.heal();
    assert_closes_with_no_data(&mut server).await;
}

#[tokio::test]
async fn cut_closes_both_ends_and_lets_new_connections_in() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.connect().await;
    rig.proxy.cut();
    assert_closes_with_no_data(&mut client).await;
    assert_closes_with_no_data(&mut server).await;
    rig.proxy.wait_until(|stats| stats.connections_open == 0).await;
    rig.connect().await;
}

#[tokio::test]
async fn refuses_until_healed() {
    let rig = Rig::new().await;
    let (mut present, _server) = rig.connect().await;
    rig.proxy.refuse();
    assert_closes_with_no_data(&mut present).await;
    assert_closes_with_no_data(&mut TcpStream::connect(rig.proxy.address()).await.unwrap()).await;
    assert_eq!(rig.proxy.stats().connections_refused, 1);
    rig.proxy.heal();
    rig.connect().await;
}

#[tokio::test]
async fn a_new_upstream_gets_only_new_connections() {
    let mut rig = Rig::new().await;
    let (mut client, mut server) = rig.connect().await;
    let (second, address) = listen().await;
    rig.proxy.set_upstream(address);
    rig.upstream = second;
    rig.connect().await;
    pass(&mut client, &mut server, 1).await;
}

#[test]
fn works_with_no_runtime_and_closes_on_drop() {
    let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(upstream.local_addr().unwrap()).unwrap();
    let mut client = std::net::TcpStream::connect(proxy.address()).unwrap();
    let (mut server, _) = upstream.accept().unwrap();
    let mut byte = [0];
    server.write_all(&[7]).unwrap();
    client.read_exact(&mut byte).unwrap();
    assert_eq!(byte, [7]);
    drop(proxy);
    assert!(client.read_exact(&mut byte).is_err());
}
