//! One HTTP/2 connection to one member.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use http::uri::PathAndQuery;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use lock_tls::rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::messages::{Unary, WatchRequest, WatchResponse};

/// Room for the answers of a distant store, which would otherwise wait a round trip for more.
const WINDOW_BYTES: u32 = 16 << 20;

/// What a login gives.
pub type Token = AsciiMetadataValue;

/// Where a member listens for clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub host: String,
    pub port: u16,
}

/// Clones share the connection, which closes when the last is dropped.
#[derive(Clone)]
pub struct Connection(Grpc<Sender>);

#[derive(Clone)]
struct Sender(SendRequest<Body>);

impl Connection {
    pub async fn open(
        member: &Member,
        tls: Option<&Arc<ClientConfig>>,
    ) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let socket = TcpStream::connect((&*member.host, member.port)).await?;
        socket.set_nodelay(true)?;
        let (scheme, stream) = match tls {
            Some(tls) => {
                let (tls, name) = (TlsConnector::from(Arc::clone(tls)), member.host.clone());
                ("https", Either::Left(tls.connect(name.try_into()?, socket).await?))
            }
            None => ("http", Either::Right(socket)),
        };
        let (sender, driver) = Builder::new(TokioExecutor::new())
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .handshake(TokioIo::new(stream))
            .await?;
        tokio::spawn(driver);
        let grpc = Grpc::with_origin(Sender(sender), format!("{scheme}://{member}").parse()?);
        Ok(Self(grpc.max_decoding_message_size(usize::MAX)))
    }

    pub async fn call<R: Unary>(
        &self,
        request: R,
        token: Option<Token>,
    ) -> Result<R::Response, Status> {
        let (mut grpc, path) = (self.0.clone(), PathAndQuery::from_static(R::PATH));
        let response = grpc.unary(with_metadata(request, token), path, ProstCodec::default());
        Ok(response.await?.into_inner())
    }

    /// It returns only once the first request has been answered.
    pub async fn watch(
        &self,
        requests: impl Stream<Item = WatchRequest> + Send + 'static,
        token: Option<Token>,
    ) -> Result<Streaming<WatchResponse>, Status> {
        let (mut grpc, path) =
            (self.0.clone(), PathAndQuery::from_static("/etcdserverpb.Watch/Watch"));
        let responses = grpc.streaming(with_metadata(requests, token), path, ProstCodec::default());
        Ok(responses.await?.into_inner())
    }
}

fn with_metadata<T>(message: T, token: Option<Token>) -> Request<T> {
    let mut request = Request::new(message);
    // A member that is cut off then refuses calls and ends watches, and does not leave them waiting.
    request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
    if let Some(token) = token {
        request.metadata_mut().insert("token", token);
    }
    request
}

impl tower_service::Service<http::Request<Body>> for Sender {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        self.0.send_request(request).boxed()
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
