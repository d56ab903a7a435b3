//! Throw-away MySQL and MariaDB servers, from local binaries.

mod builder;
mod database;
mod launch;
mod replica;
mod server;

pub use builder::MySqlServerBuilder;
pub use database::MySqlDatabase;
pub use server::MySqlServer;
