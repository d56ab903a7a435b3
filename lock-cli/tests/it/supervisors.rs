//! `lockctl` with nobody at a terminal: under cron, in a container, and during a deploy.

use super::*;

#[tokio::test]
async fn a_busy_lock_names_its_holder() {
    let (server, locks) = redis().await;
    let _held = locks.lock("k").label("first").acquire().await.unwrap();
    let Finished { status, err, .. } =
        finish(&mut lockctl(&server.url(), "run k --wait 0 -- true")).await;
    assert_eq!((status, err.lines().count()), (75, 1), "{err}");
    assert!(err.contains("is busy: held by") && err.contains("(first)"), "{err}");
}

#[tokio::test]
async fn a_command_that_overstays_is_stopped_under_its_lock() {
    let (server, locks) = redis().await;
    let script =
        "trap 'echo stopping; read line; exit' TERM; echo started; while :; do sleep 0.1; done";
    let mut running = Running::start(&server.url(), "--max-hold 1s", script);
    assert_eq!(
        [running.line().await, running.line().await].map(Option::unwrap),
        ["started", "stopping"]
    );
    assert!(locks.lock("k").try_acquire().await.unwrap().is_none());
    assert_eq!(running.status().await, Some(76));
    assert!(locks.inspect("k").await.unwrap().is_free());
    assert_eq!(finish(&mut lockctl(&server.url(), "run k --max-hold 1h -- true")).await.status, 0);
}

#[tokio::test]
async fn its_file_may_be_removed_while_it_waits() {
    let (server, locks) = redis().await;
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let file = folder.path().join("lockctl");
    std::fs::hard_link(LOCKCTL, &file).unwrap();
    let held = locks.lock("k").acquire().await.unwrap();
    let words = ["--url", &server.url(), "run", "k", "--", "echo", "ran"];
    let mut running = Running::of(Command::new(&file).args(words).kill_on_drop(true));
    until_queued(&locks).await;
    std::fs::remove_file(&file).unwrap();
    held.release().await.unwrap();
    assert_eq!((running.line().await.as_deref(), running.status().await), (Some("ran"), Some(0)));
}

#[tokio::test]
async fn as_the_first_process_of_a_container_it_leaves_the_queue_when_told_to_end() {
    let (server, locks) = redis().await;
    let _held = locks.lock("k").acquire().await.unwrap();
    let contained = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--pid", "--fork", "--kill-child"]).kill_on_drop(true);
        unshare
    };
    if !contained().arg("true").status().await.is_ok_and(|status| status.success()) {
        assert!(std::env::var_os("CI").is_none(), "this machine cannot make a process namespace");
        return eprintln!("NOT RUN: this machine cannot make a process namespace");
    }
    let words = [LOCKCTL, "--url", &server.url(), "run", "k", "--", "echo", "ran"];
    let mut running = Running::of(contained().args(words));
    until_queued(&locks).await;
    let parent = running.child.id().unwrap();
    let first = std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
    kill(Pid::from_raw(first.trim().parse().unwrap()), Signal::SIGTERM).unwrap();
    assert_eq!((running.status().await, running.line().await), (Some(143), None));
    assert_eq!(locks.inspect("k").await.unwrap().waiters, []);
}
