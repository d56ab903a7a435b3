//! The assistant that kills the command's group when `lockctl` is killed or frozen.
//!
//! It reads lines of `GROUP DEADLINE` from a pipe, in microseconds of uptime.
//! The pipe's end, or a deadline that passes,
//! kills the group. Any other line dismisses the keeper.

use std::io::{self, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use lock_core::backend::uptime;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;

pub(super) const ROLE: &str = "keeper";

/// The longest sleep. Timers stand still while a machine is suspended, and leases do not.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// Dropping it without [`dismiss`](Self::dismiss) kills the group.
pub(super) struct Keeper(Child);

impl Keeper {
    pub(super) fn spawn() -> io::Result<Self> {
        let mut keeper = super::assistant::command(ROLE)?;
        keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    pub(super) fn watch(&mut self, group: Pid, deadline: Duration) -> io::Result<()> {
        self.tell(&format!("{group} {}\n", deadline.as_micros()))
    }

    pub(super) fn dismiss(mut self) {
        // Either fails only if the keeper has gone already.
        let _ = self.tell("done\n");
        let _ = self.0.wait();
    }

    fn tell(&mut self, line: &str) -> io::Result<()> {
        self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
    }
}

pub(super) fn serve() -> u8 {
    // Neither is essential, and the keeper is more use without them than not at all.
    let _ = SigSet::all().thread_block();
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_name(c"lock-keeper");

    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let mut order = lines.recv().ok().and_then(parse);
    while let Some((group, deadline)) = order {
        let left = deadline.saturating_sub(uptime());
        match lines.recv_timeout(left.min(LONGEST_SLEEP)) {
            Ok(line) => order = parse(line),
            Err(RecvTimeoutError::Timeout) if !left.is_zero() => {}
            Err(_) => return u8::from(killpg(group, Signal::SIGKILL).is_err()),
        }
    }
    0
}

fn parse(line: String) -> Option<(Pid, Duration)> {
    let (group, deadline) = line.split_once(' ')?;
    // To `killpg`, 0 and 1 mean far more than one command.
    let group = group.parse().ok().filter(|&group| group > 1)?;
    Some((Pid::from_raw(group), Duration::from_micros(deadline.parse().ok()?)))
}
