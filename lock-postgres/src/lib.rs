#![doc = include_str!("../README.md")]

// The layers, from the top. Each uses only those after it.
mod builder;

mod backend;

mod store;

mod server;

mod connection;

mod table;

mod error;

pub use backend::PostgresBackend;
pub use builder::PostgresBackendBuilder;
#[cfg(feature = "tls")]
pub use lock_tls::rustls;
pub use table::{LeaseTable, is_stale_lease};
pub use {deadpool_postgres, tokio_postgres};
