//! PostgreSQL and PgBouncer.

mod bouncer;
mod builder;
mod database;
mod server;
mod standby;

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub use bouncer::PgBouncer;
pub use builder::PostgresServerBuilder;
pub use database::PostgresDatabase;
pub use server::PostgresServer;

const USER: &str = "postgres";
const NOBODY: u32 = 65_534;

/// Both servers refuse to run as root, so root hands `command` and its `directory` to `nobody`.
fn drop_root(command: &mut Command, directory: &Path) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(directory, Some(NOBODY), Some(NOBODY))?;
        command.uid(NOBODY).gid(NOBODY);
    }
    Ok(())
}
