//! What users call. These types gather options and hand them to `call`.

pub mod macro_support;

mod admin;
mod campaign;
mod current;
mod guard;
mod health;
mod lead;
mod lending;
mod manager;
mod outlive;
mod request;
mod response;
mod scoped;
mod ticket;

pub use campaign::Campaign;
pub use current::RuntimeInstall;
pub use guard::LockGuard;
pub use manager::{LockManager, LockManagerBuilder};
pub use request::LockRequest;
pub use ticket::Ticket;
