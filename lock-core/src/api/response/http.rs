//! Replies as the `http` crate's types, for any framework that is built on them.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};

use super::reply::Reply;
use crate::error::LockError;

impl LockError {
    /// The HTTP response for this error. It holds neither the key nor the cause, which is logged.
    pub fn to_http_response(&self) -> Response<&'static str> {
        let reply = Reply::send(self);
        let mut response = Response::new(reply.message);
        *response.status_mut() =
            StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        for &(name, value) in reply.headers {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    /// Like [`to_http_response`](Self::to_http_response), for middleware that answers a gRPC
    /// call. The status is in the headers, and the body must be empty.
    pub fn to_grpc_response(&self) -> Response<()> {
        let reply = Reply::send(self);
        let mut response = Response::new(());
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert("grpc-status", reply.grpc_code.into());
        headers.insert("grpc-message", HeaderValue::from_static(reply.message));
        response
    }
}
