//! PostgreSQL and PgBouncer.

mod bouncer;
mod builder;
mod database;
mod launch;
mod server;
mod standby;

pub use bouncer::PgBouncer;
pub use builder::PostgresServerBuilder;
pub use database::PostgresDatabase;
pub use server::PostgresServer;
