//! The command's process group.

use std::ffi::OsString;
use std::io;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::launcher;
use super::terminal::Terminal;

/// Shells report a death by signal as this plus the signal's number.
const SIGNALLED: u8 = 128;

pub(super) struct Group {
    /// The command, whose process id is also the group's.
    leader: Pid,
    status: Option<u8>,
    terminal: Terminal,
    wants_terminal: bool,
}

impl Group {
    /// Makes the group. The command does not run until [`start`](Self::start).
    pub(super) fn prepare(command: &[OsString], fence: u64) -> io::Result<Self> {
        // Orphans come to this process. Under an init that never reaps, as in many containers,
        // they would stay in the group for ever.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true)?;
        let leader = launcher::spawn(command, fence)?;
        match waitpid(leader, Some(WaitPidFlag::WUNTRACED))? {
            WaitStatus::Stopped(..) => {
                Ok(Self { leader, status: None, terminal: Terminal::open(), wants_terminal: false })
            }
            _ => Err(io::Error::other("its launcher ended early")),
        }
    }

    pub(super) fn id(&self) -> Pid {
        self.leader
    }

    pub(super) fn start(&mut self) {
        self.terminal.lend_unless_piped(self.leader);
        self.signal(Signal::SIGCONT);
    }

    pub(super) fn signal(&self, signal: Signal) {
        // The group may have just ended, which `poll` will see.
        let _ = killpg(self.leader, signal);
        if self.wants_terminal {
            let _ = killpg(self.leader, Signal::SIGCONT);
        }
    }

    /// Whether it awaits a change that no signal is sure to announce.
    pub(super) fn needs_polling(&self) -> bool {
        self.status.is_some() || self.wants_terminal
    }

    /// Gives the command's exit status, once nothing is left of its group.
    pub(super) fn poll(&mut self) -> Option<u8> {
        self.reap();
        if self.wants_terminal && self.terminal.lend(self.leader) {
            self.wants_terminal = false;
            self.signal(Signal::SIGCONT);
        }
        self.status.filter(|_| killpg(self.leader, None) == Err(Errno::ESRCH))
    }

    fn reap(&mut self) {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED)) {
                Ok(WaitStatus::Exited(pid, code)) if pid == self.leader => {
                    self.status = Some(code as u8);
                }
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.leader => {
                    self.status = Some(SIGNALLED + signal as u8);
                }
                Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU)) => {
                    self.wants_terminal = true;
                }
                // A suspended command would keep the whole fleet waiting.
                Ok(WaitStatus::Stopped(_, Signal::SIGTSTP)) => self.signal(Signal::SIGCONT),
                // A child died of a real-time signal, which `nix` cannot name.
                Err(Errno::EINVAL) if self.status.is_none() && kill(self.leader, None).is_err() => {
                    self.status = Some(SIGNALLED);
                }
                Ok(WaitStatus::StillAlive) | Err(Errno::ECHILD) => return,
                _ => {}
            }
        }
    }
}
