//! Records in a store across a network, kept as journals of calls.
//!
//! If clients read a record and wrote it back, each write would cost a round trip in which others
//! must not write, and a distant crowd would starve. So a client only *appends* its calls to the
//! key's journal, where the store puts its time before them, and reads the journal back. Whoever
//! *replays* a journal gets the same record, and the same answer to each call. Any client may later
//! *fold* the start of a journal into that record, which changes nothing for any other.
//! If that record is empty, the start is simply *cut* off, as part of the next append.
//!
//! The admission rule is thus part of the stored format. A change to it needs a new kind of entry,
//! which earlier versions refuse.

mod adapter;
mod cuts;
mod entry;
mod replay;
mod store;
#[cfg(test)]
mod tests;

pub use adapter::Journaled;
pub use entry::{EntryId, time_of};
pub use replay::{Fold, is_in_use, spent};
pub use store::{Append, Appends, JournalStore};
