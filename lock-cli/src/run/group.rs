//! The command's process group.

use std::ffi::OsString;
use std::io;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};

use super::launcher;
use super::signals::SIGNALLED;
use super::terminal::Terminal;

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

    /// Uses `rustix`, because `nix` loses the status of a child that a real-time signal ended.
    fn reap(&mut self) {
        while let Ok(Some((pid, change))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            match change.stopping_signal().map(Signal::try_from) {
                Some(Ok(Signal::SIGTTIN | Signal::SIGTTOU)) => self.wants_terminal = true,
                // A suspended command would keep the whole fleet waiting.
                Some(Ok(Signal::SIGTSTP)) => self.signal(Signal::SIGCONT),
                None if pid.as_raw_nonzero().get() == self.leader.as_raw() => {
                    let signalled = change.terminating_signal().map(|signal| SIGNALLED + signal);
                    self.status = signalled.or(change.exit_status()).map(|status| status as u8);
                }
                _ => {}
            }
        }
    }
}
