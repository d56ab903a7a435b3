//! Starts this same executable under another name.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// It gets a process group and a name of its own, so that what kills `lockctl` misses it.
pub(super) fn command(role: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(format!("lock-{role}")).arg(format!("--as-{role}")).process_group(0);
    Ok(command)
}
