//! A server that runs as a child of the test process.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::cleanup::Cleanup;
use super::port::start_failure;
use super::wait;

/// A program that can be started, signalled, killed and started again.
pub(super) struct Process {
    state: Mutex<State>,
    log: PathBuf,
    ready_line: &'static str,
}

struct State {
    command: Command,
    run: Option<Run>,
}

struct Run {
    child: Child,
    /// Leads the child's process group, and kills all of it.
    _cleanup: Cleanup,
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Process {
    /// The program runs in `directory`, and prints `ready_line` once it listens.
    pub(super) fn new(mut command: Command, directory: &Path, ready_line: &'static str) -> Self {
        command.current_dir(directory).stdin(Stdio::null());
        let state = Mutex::new(State { command, run: None });
        Self { state, log: directory.join("server.log"), ready_line }
    }

    /// Waits for the program's own word, since an answer on its port could be a stranger's.
    pub(super) async fn start(&self) -> io::Result<()> {
        self.spawn()?;
        let ready = || async {
            let log = self.log();
            wait::require(log.contains(self.ready_line), log)
        };
        wait::while_alive("the server to start", || self.check_alive(), ready).await
    }

    fn spawn(&self) -> io::Result<()> {
        let State { command, run } = &mut *self.state.lock();
        *run = None;
        let cleanup = Cleanup::arm("kill -s KILL 0", "")?;
        let log = File::create(&self.log)?;
        command.process_group(cleanup.group()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot run {:?}: {error}", command.get_program()))
        })?;
        *run = Some(Run { child, _cleanup: cleanup });
        Ok(())
    }

    fn check_alive(&self) -> io::Result<()> {
        match self.pid() {
            Some(_) => Ok(()),
            None => Err(start_failure(format!("the server exited:\n{}", self.log()))),
        }
    }

    pub(super) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.state.lock().living_child().map(Child::id)
    }

    pub(super) fn kill(&self) {
        self.state.lock().run = None;
    }

    pub(super) fn freeze(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        let pid = state.living_pid()?;
        kill_process(pid, Signal::STOP)?;
        // The signal takes effect a moment later, and the caller counts on no more answers.
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), stopped))?;
        Ok(())
    }

    #[cfg(any(feature = "redis-local", feature = "mysql-local", feature = "etcd-local"))]
    pub(super) fn thaw(&self) -> io::Result<()> {
        Ok(kill_process(self.state.lock().living_pid()?, Signal::CONT)?)
    }
}

impl State {
    fn living_child(&mut self) -> Option<&Child> {
        let child = &mut self.run.as_mut()?.child;
        matches!(child.try_wait(), Ok(None)).then_some(child)
    }

    fn living_pid(&mut self) -> io::Result<Pid> {
        let child = self.living_child();
        child.map(Pid::from_child).ok_or_else(|| io::Error::other("the server is not running"))
    }
}
