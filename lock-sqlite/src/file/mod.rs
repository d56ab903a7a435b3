//! The database file, which one thread uses at a time.

pub(crate) mod database;

mod clock;
mod disk;
mod log;
mod rows;
mod setup;
