#![doc = include_str!("../README.md")]

// The layers, from the top. Each uses only those after it.
mod builder;

mod check;

mod backend;

mod store;

mod server;

mod connection;

mod table;

mod literal;

mod error;

pub use backend::MySqlBackend;
pub use builder::MySqlBackendBuilder;
pub use check::CheckError;
pub use mysql_async;
pub use table::LeaseTable;
