//! Lends the terminal to the command, whose process group could not read it otherwise.

use std::fs::File;
use std::io::{IsTerminal, stdin, stdout};

use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// The controlling terminal, if there is one. Dropping this takes it back.
pub(super) struct Terminal {
    device: Option<File>,
    lent: bool,
}

impl Terminal {
    pub(super) fn open() -> Self {
        Self { device: File::open("/dev/tty").ok(), lent: false }
    }

    /// In a pipeline, a neighbour such as `less` may need the terminal, so the command gets it
    /// only when it asks.
    pub(super) fn lend_unless_piped(&mut self, group: Pid) {
        if stdin().is_terminal() && stdout().is_terminal() {
            self.lend(group);
        }
    }

    /// Fails while `lockctl` is itself in the background.
    pub(super) fn lend(&mut self, group: Pid) -> bool {
        let lent = self.device.as_ref().is_some_and(|device| {
            tcgetpgrp(device).is_ok_and(|owner| owner == getpgrp() || owner == group)
                && tcsetpgrp(device, group).is_ok()
        });
        self.lent |= lent;
        lent
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Some(device) = self.device.as_ref().filter(|_| self.lent) {
            // It fails only if the terminal has hung up.
            let _ = tcsetpgrp(device, getpgrp());
        }
    }
}
