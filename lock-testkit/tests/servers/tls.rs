use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use lock_testkit::{
    Certificates, PostgresServer, PostgresServerBuilder, RedisServer, RedisServerBuilder,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

/// A client that trusts only the server's own authority.
fn client(certificates: &Certificates, shows_certificate: bool) -> ClientConnection {
    let parse = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(parse(&certificates.ca)).unwrap();
    #[allow(deprecated, reason = "ring needs no C toolchain beyond cc, and the peer is local")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider);
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = if shows_certificate {
        let key = PrivateKeyDer::from_pem_slice(certificates.client_key.as_bytes()).unwrap();
        config.with_client_auth_cert(vec![parse(&certificates.client_certificate)], key).unwrap()
    } else {
        config.with_no_client_auth()
    };
    ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap()
}

fn answers_ping(server: &RedisServer, shows_certificate: bool) -> bool {
    let socket = TcpStream::connect(server.tls_address().unwrap()).unwrap();
    let mut stream =
        StreamOwned::new(client(server.certificates().unwrap(), shows_certificate), socket);
    let mut reply = [0; 5];
    stream.write_all(b"PING\r\n").and_then(|()| stream.read_exact(&mut reply)).is_ok()
        && &reply == b"+PONG"
}

pub(crate) async fn assert_redis_demands_a_certificate(builder: RedisServerBuilder) {
    let server = builder.mutual_tls().start().await.unwrap();
    server.restart().await.unwrap();
    assert!(answers_ping(&server, true));
    assert!(!answers_ping(&server, false));
}

pub(crate) async fn assert_postgres_is_trusted(builder: PostgresServerBuilder) {
    const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
    let server = builder.tls().start().await.unwrap();
    let mut socket = TcpStream::connect(server.address()).unwrap();
    let mut answer = [0];
    socket.write_all(&SSL_REQUEST).and_then(|()| socket.read_exact(&mut answer)).unwrap();
    assert_eq!(&answer, b"S");
    let mut client = client(server.certificates().unwrap(), false);
    client.complete_io(&mut socket).unwrap();
    assert!(!client.is_handshaking());
}

#[tokio::test]
async fn redis_demands_a_client_certificate_only_when_asked() {
    let server = RedisServer::builder().tls().start().await.unwrap();
    let address = server.tls_address().unwrap();
    assert_eq!(server.tls_url().unwrap(), format!("rediss://{address}?restart_grace=0s"));
    assert!(answers_ping(&server, false));
    assert_redis_demands_a_certificate(RedisServer::builder()).await;
}

#[tokio::test]
async fn postgres_shows_a_certificate_from_its_authority() {
    assert_postgres_is_trusted(PostgresServer::builder()).await;
}
