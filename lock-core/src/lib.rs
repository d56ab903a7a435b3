#![doc = include_str!("../README.md")]

#[doc(hidden)]
#[path = "attribute.rs"]
pub mod __private;
pub mod backend;

mod bid;
mod campaign;
mod clock;
mod engine;
mod error;
mod gate;
mod gather;
mod guard;
mod hold;
mod in_body;
mod lease;
mod manager;
mod meters;
mod process;
mod reentry;
mod request;
mod resolve;
mod response;
mod section;
mod span;
mod store;
mod sync;
mod tenancy;
mod terms;
mod timing;
mod turnstile;
mod watchdog;

pub use backend::{
    BackendError, Caller, HolderInfo, HolderState, LockBackend, LockInfo, Mode, WaiterInfo,
};
pub use campaign::Campaign;
pub use error::{LockError, LossReason};
pub use guard::LockGuard;
pub use lease::{Lease, ManyKeys, OneKey};
pub use lock_macros::distributed_lock;
pub use manager::{LockManager, LockManagerBuilder};
pub use request::LockRequest;
pub use resolve::RuntimeInstall;
#[doc(hidden)]
pub use section::Section;
pub use section::{OnLost, Outcome};
