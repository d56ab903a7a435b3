//! The layers, called directly and over sockets.

mod requests;
mod sockets;
mod streams;

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use axum::routing::MethodRouter;
use http_body_util::BodyExt;
use lock_testkit::MemoryBackend;
use lock_tower::LockLayer;
use tower::ServiceExt;

type ByPath = LockLayer<fn(&Request) -> Option<String>>;

/// Locks the path without its slash, and nothing for `/`.
fn by_path(manager: lock_core::LockManager) -> ByPath {
    LockLayer::new(manager, |request| {
        Some(request.uri().path()[1..].to_owned()).filter(|key| !key.is_empty())
    })
}

fn store() -> (MemoryBackend, ByPath) {
    let store = MemoryBackend::new();
    let layer = by_path(store.manager());
    (store, layer)
}

fn request(path: &str) -> Request {
    Request::get(path).body(Body::empty()).unwrap()
}

async fn call(handler: MethodRouter, layer: ByPath, path: &str) -> Response {
    handler.layer::<_, Infallible>(layer).oneshot(request(path)).await.unwrap()
}

async fn text(response: Response) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}
