//! The database file, as the one thread that uses it sees it.

pub(crate) mod database;

mod clock;
mod disk;
mod log;
mod rows;
mod setup;
