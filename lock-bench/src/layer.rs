//! A request handler that is locked by the tower layer, or by the attribute.

use std::time::Instant;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use lock_core::{LockError, LockManager, distributed_lock};
use lock_tower::LockLayer;
use tower::{Layer, ServiceExt, service_fn};

use crate::driver::{Lock, Turn};

async fn handle(request: Request<Turn>) -> Result<Response<Full<Bytes>>, !> {
    request.body().work();
    Ok(Response::new(Full::new(Bytes::from_static(b"done"))))
}

type KeyOf = fn(&Request<Turn>) -> Option<String>;

pub(crate) struct Layered(LockLayer<KeyOf>);

impl Layered {
    pub(crate) fn new(locks: LockManager) -> Self {
        Self(LockLayer::new(locks, |request| Some(format!("bench:{}", request.body()))))
    }
}

impl Lock for Layered {
    /// Like a server, it makes a copy of the service for each request.
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let response = self.0.layer(service_fn(handle)).oneshot(Request::new(turn)).await.unwrap();
        assert!(response.status().is_success() && response.into_body().frame().await.is_some());
        None
    }
}

pub(crate) struct Annotated(pub(crate) LockManager);

impl Lock for Annotated {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        #[distributed_lock(key = format!("bench:{}", request.body()), manager = locks)]
        async fn locked(
            locks: &LockManager,
            request: Request<Turn>,
        ) -> Result<Response<Full<Bytes>>, LockError> {
            let Ok(response) = handle(request).await;
            Ok(response)
        }
        let response = locked(&self.0, Request::new(turn)).await.unwrap();
        assert!(response.status().is_success() && response.into_body().frame().await.is_some());
        None
    }
}
