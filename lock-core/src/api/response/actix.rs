//! Lets an actix-web handler return a [`LockError`].

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, ResponseError};

use super::reply::Reply;
use crate::error::LockError;

impl ResponseError for LockError {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(Reply::of(self).status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// The provided method would send the error's own text, which is not for clients.
    fn error_response(&self) -> HttpResponse {
        let reply = Reply::send(self);
        let mut response = HttpResponse::build(self.status_code());
        for &header in reply.headers {
            response.insert_header(header);
        }
        response.body(reply.message)
    }
}
