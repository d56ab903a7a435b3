//! Requests whose responses are complete when the handler returns.

use std::future::{pending, ready};
use std::time::Duration;

use axum::Extension;
use axum::routing::get;
use futures_util::{FutureExt, stream};
use lock_core::{Lease, LockError, OnLost, distributed_lock};
use lock_tower::ManagerLayer;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, service_fn};

use super::*;

#[distributed_lock(key = "a", wait = 0, lease = lease)]
pub(crate) async fn annotated() -> Result<String, LockError> {
    Ok(lease.fence().to_string())
}

#[tokio::test]
async fn the_handler_has_the_lease_and_the_lock_is_free_before_the_response() {
    let (store, layer) = store();
    let seen = store.clone();
    let handler = get(async move |Extension(lease): Extension<Lease>| {
        format!("{} {}", lease.is_held(), seen.is_locked("a"))
    });
    let response = call(handler, layer, "/a").await;
    assert!(store.is_idle());
    assert_eq!(response.headers()["content-length"], "9");
    assert_eq!(text(response).await, "true true");
}

#[tokio::test]
async fn without_a_key_there_is_a_manager_and_no_lease() {
    let handler = get(async |lease: Option<Extension<Lease>>| {
        annotated().await.map(|_| lease.is_some().to_string())
    });
    assert_eq!(text(call(handler, store().1, "/").await).await, "false");
}

#[tokio::test]
async fn an_annotated_handler_reenters_the_key() {
    let handler = get(async |Extension(lease): Extension<Lease>| {
        annotated().await.map(|fence| (fence == lease.fence().to_string()).to_string())
    });
    assert_eq!(text(call(handler, store().1, "/a").await).await, "true");
}

#[tokio::test]
async fn a_refused_request_never_reaches_the_inner_service() {
    let (store, layer) = store();
    let inner = service_fn(|_| -> std::future::Ready<Result<Response, Infallible>> { panic!() });
    let service = layer.wait(Duration::ZERO).layer(inner);
    let _rival = store.hold("a").await;

    let busy = service.clone().oneshot(request("/a")).await.unwrap();
    assert_eq!(busy.status(), 409);
    assert_eq!(busy.headers()["retry-after"], "1");

    let mut grpc = request("/a");
    grpc.headers_mut().insert("content-type", "application/grpc+proto".parse().unwrap());
    let aborted = service.clone().oneshot(grpc).await.unwrap();
    assert_eq!(aborted.headers()["grpc-status"], "10");
    assert!(http_body::Body::is_end_stream(aborted.body()));

    let too_long = request(&format!("/{}", "k".repeat(2049)));
    assert_eq!(service.clone().oneshot(too_long).await.unwrap().status(), 400);
    store.fail();
    assert_eq!(service.oneshot(request("/b")).await.unwrap().status(), 503);
}

#[tokio::test]
async fn a_loss_stops_the_handler_unless_it_may_finish() {
    let (store, layer) = store();
    let short = layer.clone().max_hold(Duration::from_millis(20));
    assert_eq!(call(get(pending::<()>), short, "/a").await.status(), 500);

    let handler = get(async move |Extension(lease): Extension<Lease>| {
        store.lose("b");
        lease.lost().await;
        "done"
    });
    assert_eq!(call(handler.clone(), layer.clone(), "/b").await.status(), 500);
    assert_eq!(text(call(handler, layer.on_lost(OnLost::Finish), "/b").await).await, "done");
}

#[tokio::test]
async fn options_reach_the_store() {
    let (store, layer) = store();
    let hour = Duration::from_hours(1);
    let handler = get(async |Extension(lease): Extension<Lease>| {
        let info = lock_core::LockManager::current().unwrap().inspect("a").await.unwrap();
        format!("{} {}", info.holders[0].mode, lease.remaining() > Duration::from_mins(1))
    });
    let shared = layer.clone().shared().ttl(hour);
    assert_eq!(text(call(handler.clone(), shared, "/a").await).await, "shared true");
    let counted = layer.permits(3).min_hold(Duration::from_secs(50));
    assert_eq!(text(call(handler, counted, "/a").await).await, "permits(3) false");
    assert!(store.is_locked("a"));
}

#[tokio::test]
async fn a_request_uses_the_readiness_that_was_reserved_for_it() {
    let inner = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Body::empty()))));
    let mut service = store().1.layer(ConcurrencyLimit::new(inner, 1));
    let first = service.ready().await.unwrap().call(request("/a"));
    assert!(service.ready().now_or_never().is_none());
    assert_eq!(first.await.unwrap().status(), 200);
    assert!(service.ready().now_or_never().is_some());
}

#[tokio::test]
async fn the_manager_layer_reaches_handlers_and_their_streams() {
    let handler: MethodRouter =
        get(async || annotated().await.map(|_| Body::from_stream(stream::once(annotated()))));
    assert_eq!(handler.clone().oneshot(request("/")).await.unwrap().status(), 500);
    let layered = handler.layer::<_, Infallible>(ManagerLayer::new(store().0.manager()));
    assert!(text(layered.oneshot(request("/")).await.unwrap()).await.parse::<u64>().is_ok());
}
