//! `lockctl` as a real process, against real servers.

mod admin;
mod compat;
mod mistakes;
#[cfg(feature = "postgres")]
mod network;
mod run;
mod stopping;
mod stores;
#[cfg(target_os = "linux")]
mod supervisors;
mod terminal;

use std::process::Stdio;
use std::time::Duration;

use lock_core::LockManager;
use lock_redis::RedisBackend;
use lock_testkit::RedisServer;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{sleep, timeout};

const LOCKCTL: &str = env!("CARGO_BIN_EXE_lockctl");
const PATIENCE: Duration = Duration::from_secs(20);

async fn redis() -> (RedisServer, LockManager) {
    let server = RedisServer::start().await.unwrap();
    let locks = LockManager::new(RedisBackend::connect(server.url()).await.unwrap());
    (server, locks)
}

/// `words` are split at spaces.
fn lockctl(url: &str, words: &str) -> Command {
    let mut command = Command::new(LOCKCTL);
    command.env("LOCK_URL", url).env_remove("LOCK_PREFIX").args(words.split(' '));
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

#[derive(Debug)]
struct Finished {
    status: i32,
    out: String,
    err: String,
}

async fn finish(command: &mut Command) -> Finished {
    let output = timeout(PATIENCE, command.output()).await.unwrap().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Finished { status: output.status.code().unwrap(), out, err }
}

/// `lockctl run k` with a shell script, whose output the test follows.
struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(url: &str, options: &str, script: &str) -> Self {
        Self::of(lockctl(url, &format!("run k {options} -- sh -c")).arg(script))
    }

    fn of(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// `None` once every process that shares the output has ended.
    async fn line(&mut self) -> Option<String> {
        timeout(PATIENCE, self.lines.next_line()).await.unwrap().unwrap()
    }

    async fn pid_on_next_line(&mut self) -> Pid {
        Pid::from_raw(self.line().await.unwrap().parse().unwrap())
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().unwrap().cast_signed()), signal).unwrap();
    }

    async fn status(&mut self) -> Option<i32> {
        timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap().code()
    }
}

async fn until_queued(locks: &LockManager) {
    let queued = async {
        while locks.inspect("k").await.unwrap().waiters.is_empty() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, queued).await.unwrap();
}
