#![doc = include_str!("../README.md")]

#[cfg(not(unix))]
compile_error!("lock-sqlite needs Unix, whose processes share one steady clock");

// The layers, from the top. Each uses only those after it.
mod builder;

mod backend;

mod worker;

mod file;

mod target;

mod error;

pub use backend::SqliteBackend;
pub use builder::SqliteBackendBuilder;
