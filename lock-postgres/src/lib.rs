#![doc = include_str!("../README.md")]

mod backend;
mod batch;
mod builder;
mod check;
mod connector;
mod database;
mod decision;
mod desk;
mod encryption;
mod environment;
mod error;
mod general;
mod health;
mod keeper;
mod link;
mod listener;
mod plain;
mod record;
mod session;
mod survey;
mod table;
#[cfg(feature = "tls")]
mod tls;
mod url;
mod verdict;

pub use backend::PostgresBackend;
pub use builder::PostgresBackendBuilder;
pub use check::is_stale_lease;
#[cfg(feature = "tls")]
pub use rustls;
pub use table::LeaseTable;
pub use {deadpool_postgres, tokio_postgres};
