//! The assistant that becomes the command.
//!
//! It stops itself first, so that the keeper knows its group, and the terminal is its own, before
//! any of the command runs.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd::Pid;

use crate::failure::{Failure, Status};
use crate::secrets;

pub(super) const ROLE: &str = "launcher";

/// Finds a misspelt command before the wait, and before it could use up a `--min-hold`.
pub(super) fn check(program: &OsStr) -> Result<(), Failure> {
    let is_path = program.as_encoded_bytes().contains(&b'/');
    match which::which(program) {
        Ok(_) => Ok(()),
        Err(_) if is_path && Path::new(program).exists() => {
            Err(cannot_run(program, &io::ErrorKind::PermissionDenied.into()))
        }
        Err(_) => Err(cannot_run(program, &io::ErrorKind::NotFound.into())),
    }
}

/// Starts a launcher, as the leader of a new process group. The caller reaps it.
pub(super) fn spawn(command: &[OsString], fence: u64) -> io::Result<Pid> {
    let mut launcher = super::assistant::command(ROLE)?;
    launcher.arg(Pid::this().to_string()).args(command).env("LOCK_FENCE", fence.to_string());
    Ok(Pid::from_raw(launcher.spawn()?.id().cast_signed()))
}

/// Takes `lockctl`'s process id and the command. It returns only if the command did not start.
pub(super) fn serve(mut arguments: impl Iterator<Item = OsString>) -> Failure {
    let (Some(parent), Some(program)) = (arguments.next(), arguments.next()) else {
        return Failure::new(Status::Usage, "the launcher needs a parent and a command");
    };
    let launch = || -> io::Result<!> {
        // Covers the command itself, even if the keeper is killed along with `lockctl`.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        still_child_of(&parent)?;
        raise(Signal::SIGSTOP)?;
        // The kernel also resumes a stopped group when its parent dies.
        still_child_of(&parent)?;
        SigSet::empty().thread_set_mask()?;
        Err(Command::new(&program).args(arguments).exec())
    };
    let Err(error) = launch();
    cannot_run(&program, &error)
}

fn still_child_of(parent: &OsStr) -> io::Result<()> {
    if *parent == *Pid::parent().to_string() {
        Ok(())
    } else {
        Err(io::Error::other("lockctl has gone"))
    }
}

fn cannot_run(program: &OsStr, error: &io::Error) -> Failure {
    // A whole command line in one pair of quotes is a common mistake.
    let program = if secrets::may_be_in(program) { secrets::HIDDEN.as_ref() } else { program };
    if error.kind() == io::ErrorKind::NotFound {
        Failure::new(Status::NotFound, format_args!("cannot run {program:?}: not found"))
    } else {
        Failure::new(Status::CannotExecute, format_args!("cannot run {program:?}: {error}"))
    }
}
