//! Lets an axum handler return a [`LockError`].

use axum_core::body::Body;
use axum_core::response::{IntoResponse, Response};

use crate::error::LockError;

impl IntoResponse for LockError {
    fn into_response(self) -> Response {
        self.to_http_response().map(Body::from)
    }
}
