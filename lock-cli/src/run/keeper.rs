//! The assistant that kills the command's group when `lockctl` is killed or frozen.
//!
//! It reads lines of `GROUP DEADLINE` from a pipe. The pipe's end, or a deadline that passes,
//! kills the group. Any other line dismisses the keeper.

use std::io::{self, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::time::ClockId;
use nix::unistd::Pid;

pub(super) const ROLE: &str = "keeper";

/// A reading of the monotonic clock. Unlike an `Instant`, it can be sent to another process.
pub(super) fn now() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().expect("every Unix has a monotonic clock").into()
}

/// Dropping it without [`dismiss`](Self::dismiss) kills the group.
pub(super) struct Keeper(Child);

impl Keeper {
    pub(super) fn spawn() -> io::Result<Self> {
        let mut keeper = super::assistant(ROLE)?;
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
        match lines.recv_timeout(deadline.saturating_sub(now())) {
            Ok(line) => order = parse(line),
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
