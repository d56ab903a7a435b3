#![doc = include_str!("../README.md")]

// The layers, from the top. Each uses only those after it.
mod api;

mod call;

mod watchdog;

mod lease;

mod meters;

mod error;

pub mod backend;

mod time;

mod sync;

#[doc(hidden)]
pub use api::macro_support as __private;
pub use api::{
    Campaign, LockGuard, LockManager, LockManagerBuilder, LockRequest, RuntimeInstall, Ticket,
};
pub use backend::{
    BackendError, Caller, Credentials, HolderInfo, HolderState, LocalBackend, LockBackend,
    LockInfo, Mode, StoreInfo, WaiterInfo,
};
pub use call::{OnLost, Outcome};
pub use error::{LockError, LossReason};
pub use lease::{Lease, ManyKeys, OneKey};
pub use lock_macros::distributed_lock;
