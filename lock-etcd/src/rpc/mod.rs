//! etcd's gRPC calls. Public only so that benchmarks can send other requests the same way.

#![allow(missing_docs, reason = "etcd's API reference describes them")]

mod connection;
mod messages;

pub use connection::{Connection, Member, Token};
pub use messages::*;
