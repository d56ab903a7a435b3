#![doc = include_str!("../README.md")]

// The layers, from the top. Each uses only those after it.
mod builder;

mod backend;

mod calls;

mod store;

mod format;

mod cluster;

mod url;

#[doc(hidden)]
pub mod rpc;

pub use backend::EtcdBackend;
pub use builder::EtcdBackendBuilder;
