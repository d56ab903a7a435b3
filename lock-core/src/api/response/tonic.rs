//! Lets a tonic method return a [`LockError`].

use tonic::Status;

use super::reply::Reply;
use crate::error::LockError;

impl From<LockError> for Status {
    fn from(error: LockError) -> Self {
        let reply = Reply::send(&error);
        Self::new(reply.grpc_code.into(), reply.message)
    }
}
