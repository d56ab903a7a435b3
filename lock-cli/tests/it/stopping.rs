//! The command ends before anyone else can have the lock.

use lock_testkit::Proxy;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::*;

/// Reports `SIGTERM` and carries on, with a grandchild that ignores it.
const STUBBORN: &str =
    "trap '' TERM; sleep 60 & trap 'echo term' TERM; echo up; wait; wait; wait; sleep 60";

async fn stubborn(url: &str, options: &str) -> Running {
    let mut run = Running::start(url, options, STUBBORN);
    assert_eq!(run.line().await.unwrap(), "up");
    run
}

/// Starts a stubborn command with a pipe that only its group keeps open.
async fn traced(url: &str, options: &str) -> (Running, impl Fn() -> bool + use<>) {
    use std::os::fd::AsFd;
    use std::os::unix::fs::OpenOptionsExt;

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("alive");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut open = std::fs::OpenOptions::new();
    let pipe = open.read(true).custom_flags(nix::libc::O_NONBLOCK).open(&path).unwrap();
    let mut run = Running::start(url, options, &format!("exec 9> {path:?}; {STUBBORN}"));
    assert_eq!(run.line().await.unwrap(), "up");
    let ended = move || {
        poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    };
    assert!(!ended());
    (run, ended)
}

#[tokio::test]
async fn a_killed_lockctl_takes_its_grandchildren_with_it() {
    let (server, _) = redis().await;
    let mut run = stubborn(&server.url(), "--ttl 10m").await;
    run.signal(Signal::SIGKILL);
    assert_eq!(run.line().await, None);
}

#[tokio::test]
async fn a_silent_store_stops_the_group_before_the_next_holder() {
    let (server, locks) = redis().await;
    let proxy = Proxy::start(server.address()).unwrap();
    let (mut run, ended) = traced(&server.url_via(proxy.address()), "--ttl 3").await;
    proxy.go_silent();
    let _next = locks.lock("k").acquire().await.unwrap();
    assert!(ended());
    assert_eq!(run.line().await.unwrap(), "term");
    assert_eq!(run.status().await, Some(76));
}

#[tokio::test]
async fn a_frozen_lockctl_has_its_group_stopped_before_the_next_holder() {
    let (server, locks) = redis().await;
    let (mut run, ended) = traced(&server.url(), "--ttl 3").await;
    run.signal(Signal::SIGSTOP);
    let _next = locks.lock("k").acquire().await.unwrap();
    let ended_in_time = ended();
    run.signal(Signal::SIGCONT);
    assert!(ended_in_time);
    assert_eq!(run.status().await, Some(76));
}

#[tokio::test]
async fn a_forced_release_stops_the_group_before_the_next_holder() {
    let (server, locks) = redis().await;
    let (mut run, ended) = traced(&server.url(), "--ttl 3").await;
    assert_eq!(finish(&mut lockctl(&server.url(), "release k --force")).await.status, 0);
    let _next = locks.lock("k").acquire().await.unwrap();
    assert!(ended());
    assert_eq!(run.line().await.unwrap(), "term");
    assert_eq!(run.status().await, Some(76));
}

#[tokio::test]
async fn a_lock_that_vanishes_stops_the_group() {
    let (server, locks) = redis().await;
    let mut run = stubborn(&server.url(), "--ttl 3").await;
    locks.force_release_now("k").await.unwrap();
    assert_eq!(run.status().await, Some(76));
}

#[tokio::test]
async fn a_loss_that_only_the_release_finds_is_still_reported() {
    let (server, locks) = redis().await;
    let mut run = Running::start(&server.url(), "--ttl 10m", "echo up; cat");
    run.line().await;
    locks.force_release_now("k").await.unwrap();
    drop(run.child.stdin.take());
    assert_eq!(run.status().await, Some(76));
}

/// A stop, with `CLOCK_MONOTONIC` set back by its length, stands in for a suspended machine.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_is_killed_as_soon_as_its_machine_wakes_past_the_lease() {
    let ((server, locks), clocks) = (redis().await, lock_testkit::ShiftedClocks::new().unwrap());
    let proxy = Proxy::start(server.address()).unwrap();
    let mut command = lockctl(&server.url_via(proxy.address()), "run k --ttl 8 -- sh -c");
    let script = "echo $$; read -r woken; sleep 2; echo overlap";
    let mut run = Running::of(command.envs(clocks.environment()).arg(script));
    run.line().await;
    let own = run.child.id().unwrap();
    let children = std::fs::read_to_string(format!("/proc/{own}/task/{own}/children")).unwrap();
    let children = children.split_whitespace().map(|id| id.parse().unwrap());
    let machine: Vec<Pid> = children.chain([own.cast_signed()]).map(Pid::from_raw).collect();
    let signal_all = |signal| machine.iter().for_each(|&id| _ = kill(id, signal));

    signal_all(Signal::SIGSTOP);
    proxy.go_silent();
    sleep(Duration::from_millis(100)).await;
    let stopped = std::time::Instant::now();
    let _next = locks.lock("k").acquire().await.unwrap();
    clocks.hold_back_monotonic(stopped.elapsed());
    drop(run.child.stdin.take());
    signal_all(Signal::SIGCONT);
    assert_eq!((run.line().await, run.status().await), (None, Some(76)));
}

#[tokio::test]
async fn a_restart_that_loses_the_lock_stops_the_group_before_the_next_holder() {
    let server = RedisServer::builder().local().start().await.unwrap();
    let url = format!("redis://{}", server.address());
    let (mut run, ended) = traced(&url, "--ttl 10m").await;
    server.restart().await.unwrap();
    let locks = LockManager::new(RedisBackend::connect(&url).await.unwrap());
    let _next = locks.lock("k").acquire().await.unwrap();
    assert!(ended());
    assert_eq!(run.status().await, Some(76));
}
