//! Response bodies that do their work after the handler returns.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use axum::Extension;
use axum::routing::get;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::{Frame, SizeHint};
use http_body_util::StreamBody;
use lock_core::Lease;

use super::*;
use crate::requests::annotated;

fn two_chunks() -> MethodRouter {
    get(async || Body::from_stream(stream::iter(["one", "two"].map(Ok::<_, Infallible>))))
}

#[tokio::test]
async fn the_lock_is_held_until_the_stream_ends() {
    let (store, layer) = store();
    let mut body = call(two_chunks(), layer, "/a").await.into_body().into_data_stream();
    for chunk in ["one", "two"] {
        assert_eq!(body.next().await.unwrap().unwrap(), chunk);
        assert!(store.is_locked("a"));
    }
    assert!(body.next().await.is_none());
    assert!(store.is_idle());
}

#[tokio::test]
async fn release_at_headers_frees_the_lock_before_the_stream() {
    let (store, layer) = store();
    let response = call(two_chunks(), layer.release_at_headers(), "/a").await;
    assert!(store.is_idle());
    assert_eq!(text(response).await, "onetwo");
}

#[tokio::test]
async fn a_stream_reenters_the_key() {
    let handler = get(async || Body::from_stream(stream::once(annotated())));
    assert!(text(call(handler, store().1, "/a").await).await.parse::<u64>().is_ok());
}

#[tokio::test]
async fn a_loss_ends_the_stream_with_an_error_and_it_is_not_polled_again() {
    let (store, layer) = store();
    let polls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&polls);
    let handler = get(async move |lease: Extension<Lease>| {
        let chunks = stream::repeat_with(move || {
            Ok::<_, Infallible>(counted.fetch_add(1, Ordering::Relaxed).to_string())
        });
        (lease, Body::from_stream(chunks))
    });
    let (head, mut body) = call(handler, layer, "/secret").await.into_parts();
    body.frame().await.unwrap().unwrap();
    store.lose("secret");
    head.extensions.get::<Lease>().unwrap().lost().await;

    let error = body.frame().await.unwrap().unwrap_err();
    assert!(!format!("{error} {error:?}").contains("secret"));
    assert!(body.frame().await.is_none());
    assert_eq!(polls.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn trailers_go_out_after_the_release() {
    let (store, layer) = store();
    let handler = get(async || {
        let frames = [Frame::data(Bytes::from("one")), Frame::trailers(http::HeaderMap::new())];
        Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>))))
    });
    let mut body = call(handler, layer, "/a").await.into_body();
    assert!(body.frame().await.unwrap().unwrap().is_data() && store.is_locked("a"));
    assert!(body.frame().await.unwrap().unwrap().is_trailers() && store.is_idle());
}

/// Knows its length, and still makes each byte only when asked.
struct Countdown(u64);

impl http_body::Body for Countdown {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0 -= 1;
        Poll::Ready(Some(Ok(Frame::data(self.0.to_string().into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.0 == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0)
    }
}

#[tokio::test]
async fn a_stream_of_known_length_keeps_its_lock_and_its_length() {
    let (store, layer) = store();
    let response = call(get(async || Body::new(Countdown(3))), layer, "/a").await;
    assert!(store.is_locked("a"));
    assert_eq!(response.headers()["content-length"], "3");
    assert_eq!(text(response).await, "210");
    assert!(store.is_idle());
}
