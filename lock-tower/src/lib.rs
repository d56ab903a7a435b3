#![doc = include_str!("../README.md")]

mod body;
mod exchange;
mod future;
mod layer;
mod options;
mod outbox;
mod scope;
mod service;

pub use body::LockBody;
pub use future::LockFuture;
pub use layer::LockLayer;
pub use scope::{ManagerLayer, ManagerService, Scoped};
pub use service::LockService;
