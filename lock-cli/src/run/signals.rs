//! The signals that are passed on to the command.
//!
//! They are blocked and waited for, with no handler, so the command inherits whatever the caller
//! chose to ignore, as under `nohup`.

use std::io;

use nix::sys::signal::{SigSet, Signal, raise};
use tokio::sync::mpsc;

const FORWARDED: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGALRM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
];

/// A suspended `lockctl` could not renew. Blocking `SIGTTOU` also lets it take the terminal back.
const SUSPENDING: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

/// Shells report a death by signal as this plus the signal's number.
pub(super) const SIGNALLED: i32 = 128;

pub(super) struct Signals(mpsc::UnboundedReceiver<Signal>);

impl Signals {
    /// Must come before any thread starts, since threads inherit the mask.
    pub(super) fn intercept() -> io::Result<Self> {
        FORWARDED.into_iter().chain(SUSPENDING).collect::<SigSet>().thread_block()?;
        let (sender, receiver) = mpsc::unbounded_channel();
        let awaited = SigSet::from_iter(FORWARDED);
        std::thread::Builder::new().spawn(move || {
            while awaited.wait().is_ok_and(|signal| sender.send(signal).is_ok()) {}
        })?;
        Ok(Self(receiver))
    }

    pub(super) async fn next(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// The next signal that would end a process.
    pub(super) async fn next_fatal(&mut self) -> Signal {
        loop {
            match self.next().await {
                Signal::SIGWINCH => {}
                fatal => return fatal,
            }
        }
    }
}

/// Lets `signal` end this process. It returns only if the caller had the signal ignored.
pub(super) fn succumb(signal: Signal) -> nix::Result<()> {
    let only = SigSet::from(signal);
    only.thread_unblock()?;
    raise(signal)?;
    // The kernel spares the first process of a container.
    if std::process::id() == 1 {
        std::process::exit(SIGNALLED + signal as i32);
    }
    only.thread_block()
}
