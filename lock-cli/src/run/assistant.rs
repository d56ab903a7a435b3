//! Starts this same executable under another name.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

/// On Linux, the running image itself: a deploy may replace or remove its file during a wait.
fn executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// It gets a process group and a name of its own, so that what kills `lockctl` misses it.
pub(super) fn command(role: &str) -> io::Result<Command> {
    let mut command = Command::new(executable()?);
    command.arg0(format!("lock-{role}")).arg(format!("--as-{role}")).process_group(0);
    Ok(command)
}
