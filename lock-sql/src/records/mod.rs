//! Locks in a store that keeps some bytes for each key, with the admission rule applied in Rust.
//!
//! A store implements [`RecordStore`], or [`JournalStore`](journal::JournalStore) if it is across a
//! network. Its backend passes each call to the current runtime's [`Records`].

pub mod journal;

mod batch;
mod call;
mod client;
mod record;
mod store;
mod stored;

pub use batch::{Applied, Batch, KeyCalls, Outcomes};
pub use client::Records;
pub use record::Record;
pub use store::RecordStore;
