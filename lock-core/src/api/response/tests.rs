//! Every error, through every framework that is enabled.

use crate::backend::{BackendError, Mode};
use crate::error::{LockError, LossReason};

/// Each error, full of secrets, with its HTTP status and gRPC code.
fn cases() -> [(LockError, u16, i32); 8] {
    [
        (LockError::busy("secret"), 409, 10),
        (LockError::backend("secret", BackendError::new("secret")), 503, 14),
        (LockError::shutting_down("secret"), 503, 14),
        (LockError::invalid_keys("secret", "secret".into()), 400, 3),
        (LockError::invalid("secret", "secret"), 500, 13),
        (LockError::lost("secret", LossReason::Gone, true), 500, 13),
        (LockError::deadlock("secret", Mode::Shared, Mode::Exclusive), 500, 13),
        (LockError::NoManager, 500, 13),
    ]
}

#[test]
fn no_error_from_inside_a_locked_body_invites_a_retry() {
    for (error, _, _) in crate::error::in_body::as_body(cases) {
        let reply = super::reply::Reply::of(&error);
        assert_eq!((reply.status, reply.grpc_code, reply.headers.len()), (500, 13, 1), "{error}");
    }
}

#[cfg(feature = "http")]
#[test]
fn http_and_grpc_responses_fit_and_keep_secrets() {
    for (error, status, code) in cases() {
        let (plain, grpc) = (error.to_http_response(), error.to_grpc_response());
        assert_eq!(plain.status(), status);
        assert_eq!(plain.headers().contains_key("retry-after"), error.is_busy());
        assert_eq!(grpc.status(), 200);
        assert_eq!(grpc.headers()["grpc-status"], code.to_string());
        assert!(!format!("{plain:?} {grpc:?}").contains("secret"));
    }
}

#[cfg(feature = "actix-web")]
#[test]
fn actix_responses_fit_and_keep_secrets() {
    use actix_web::body::MessageBody;

    for (error, status, _) in cases() {
        let (head, body) = actix_web::ResponseError::error_response(&error).into_parts();
        assert_eq!(head.status(), status);
        assert_eq!(head.headers().contains_key("retry-after"), error.is_busy());
        assert!(!format!("{head:?} {:?}", body.try_into_bytes().unwrap()).contains("secret"));
    }
}

#[cfg(feature = "tonic")]
#[test]
fn tonic_statuses_fit_and_keep_secrets() {
    for (error, _, code) in cases() {
        let status = tonic::Status::from(error);
        assert_eq!(i32::from(status.code()), code);
        assert!(!format!("{status:?}").contains("secret"));
    }
}
