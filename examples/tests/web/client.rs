//! The least HTTP client that the tests need.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

/// Sends a method and a path, and gives the status and the whole response.
pub(crate) async fn send(address: SocketAddr, request: &str) -> (u16, String) {
    let head = format!(
        "{request} HTTP/1.1\r\nhost: test\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
    );
    let exchange = move || {
        let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        socket.write_all(head.as_bytes()).unwrap();
        socket.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response)
    };
    tokio::task::spawn_blocking(exchange).await.unwrap()
}
