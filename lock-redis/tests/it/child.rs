//! Runs the current test again in another process, where it plays a second part.

use std::process::Stdio;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};

use crate::support::SOON;

const ROLE: &str = "LOCK_TEST_CHILD";

/// In a child, what its parent passed.
pub(crate) fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Tells the parent something.
pub(crate) fn say(what: impl std::fmt::Display) {
    println!("\nchild: {what}");
}

pub(crate) struct Child {
    process: tokio::process::Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub(crate) fn spawn(role: &str) -> Self {
        Self::spawn_with(Command::new(std::env::current_exe().unwrap()), role)
    }

    /// `command` runs this test binary.
    pub(crate) fn spawn_with(mut command: Command, role: &str) -> Self {
        let test = std::thread::current().name().expect("a test's own thread").to_owned();
        command.args(["--exact", &test, "--nocapture", "--test-threads=2"]).env(ROLE, role);
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    pub(crate) async fn hear(&mut self) -> String {
        loop {
            let line = tokio::time::timeout(SOON * 3, self.lines.next_line())
                .await
                .expect("the child hung");
            if let Some(said) = line.unwrap().expect("the child ended").strip_prefix("child: ") {
                return said.to_owned();
            }
        }
    }

    /// Waits for a stop or a kill to take hold, since other threads run on until one has met it.
    pub(crate) fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.process.id().unwrap() as i32).unwrap();
        kill_process(pid, signal).unwrap();
        if signal != Signal::CONT {
            let halted = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            retry_on_intr(|| waitid(WaitId::Pid(pid), halted)).unwrap();
        }
    }

    pub(crate) async fn succeeds(mut self) {
        assert!(self.process.wait().await.unwrap().success(), "the child failed");
    }
}
