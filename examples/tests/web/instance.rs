//! An example's `main`, in a process of its own.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use lock_core::LockManager;
use lock_testkit::RedisServer;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

const MARK: &str = "LOCK_EXAMPLE_INSTANCE";

pub(crate) struct Instance {
    process: Child,
    pub(crate) address: SocketAddr,
}

/// Starts Redis, and a manager with which the test can be a rival.
///
/// An instance is the calling test run again. There, this runs `main` and never returns.
pub(crate) async fn redis() -> (RedisServer, LockManager) {
    if std::env::var_os(MARK).is_some() {
        let served = std::thread::spawn(|| crate::main().unwrap()).join();
        std::process::exit(served.is_err().into());
    }
    let server = RedisServer::start().await.unwrap();
    let locks = LockManager::new(lock_connect::connect(server.url()).await.unwrap());
    (server, locks)
}

impl Instance {
    /// `test` is the calling test's name.
    pub(crate) async fn start(test: &str, redis: &RedisServer) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args([&format!("over_sockets::{test}"), "--exact", "--nocapture"])
            .envs([(MARK, "1"), ("LOCK_URL", &redis.url()), ("LISTEN", "127.0.0.1:0")])
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        loop {
            let line = lines.next_line().await.unwrap().expect("the example did not start");
            if let Some((_, address)) = line.split_once("listening on ") {
                return Self { address: address.parse().unwrap(), process };
            }
        }
    }

    /// Sends SIGTERM while `request` waits for `key`, and gives the answer that it still gets.
    pub(crate) async fn stop_during<T>(
        mut self,
        locks: &LockManager,
        key: &str,
        request: impl Future<Output = T>,
    ) -> T {
        let held = locks.lock(key).acquire().await.unwrap();
        let stop = async {
            while locks.inspect(key).await.unwrap().waiters.is_empty() {
                sleep(Duration::from_millis(5)).await;
            }
            let kill = format!("kill -TERM {}", self.process.id().unwrap());
            assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
            // Some servers keep their port open while they drain, so this only gives them time.
            let closed = async {
                while TcpStream::connect(self.address).await.is_ok() {
                    sleep(Duration::from_millis(20)).await;
                }
            };
            let _ = timeout(Duration::from_millis(500), closed).await;
            held.release().await.unwrap();
            self.process.wait().await.unwrap()
        };
        let both = timeout(Duration::from_secs(30), async { tokio::join!(request, stop) });
        let (answer, exit) = both.await.unwrap();
        assert!(exit.success());
        assert!(locks.list("").await.unwrap().is_empty());
        answer
    }
}
