//! Clean-up that happens however the test process ends.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// A shell that runs a script once its input closes: on drop, or when this process dies.
///
/// Destructors do not run for statics or after SIGKILL, but the kernel always closes a pipe.
#[derive(Debug)]
pub(super) struct Cleanup(Child);

impl Cleanup {
    /// `script` finds `argument` in `$1`.
    pub(super) fn arm(script: &str, argument: impl AsRef<OsStr>) -> io::Result<Self> {
        // A group of its own keeps Ctrl-C and a test runner's group kill away from the shell.
        // SIGHUP reaches an orphaned group that has a frozen member.
        Command::new("/bin/sh")
            .args(["-c", &format!("trap '' HUP; read -r _; {script}"), "lock-test-cleanup"])
            .arg(argument)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
    }

    /// The process group that the shell leads.
    pub(super) fn group(&self) -> i32 {
        self.0.id().cast_signed()
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

/// A private temporary directory.
#[derive(Debug)]
pub(super) struct Scratch {
    path: PathBuf,
    _cleanup: Cleanup,
}

impl Scratch {
    pub(super) fn new() -> io::Result<Self> {
        Self::with_last_step(":")
    }

    /// `script` runs just before the directory, `$1`, is removed.
    pub(super) fn with_last_step(script: &str) -> io::Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("lock-test-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()?;
        // A server that is being killed at the same moment may still add a file.
        let script = format!(r#"{script}; rm -rf "$1" || {{ sleep 1; rm -rf "$1"; }}"#);
        let cleanup = Cleanup::arm(&script, directory.path())?;
        Ok(Self { path: directory.keep(), _cleanup: cleanup })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}
