//! Runs that keep their lock.

use super::*;

#[tokio::test]
async fn the_command_gets_its_arguments_and_a_fence_and_gives_its_status() {
    let (server, locks) = redis().await;
    let earlier = locks.lock("k").acquire().await.unwrap().fence();
    let script = r#"echo "$LOCK_FENCE"; echo "$0"; exit 7"#;
    let run = finish(lockctl(&server.url(), "run k -- sh -c").args([script, "$HOME; *"])).await;
    let (fence, argument) = run.out.split_once('\n').unwrap();
    assert!(fence.parse::<u64>().unwrap() > earlier);
    assert_eq!((run.status, argument, &*run.err), (7, "$HOME; *\n", ""));
    assert!(locks.inspect("k").await.unwrap().is_free());
}

#[tokio::test]
async fn runs_exclude_each_other() {
    let (server, _) = redis().await;
    let directory = tempfile::tempdir().unwrap();
    let counter = directory.path().join("n");
    std::fs::write(&counter, "0").unwrap();
    let script = format!("n=$(cat {counter:?}); sleep 0.02; echo $((n + 1)) > {counter:?}");
    let runs = [(); 8].map(|()| Running::start(&server.url(), "--wait forever", &script));
    for mut run in runs {
        assert_eq!(run.status().await, Some(0));
    }
    assert_eq!(std::fs::read_to_string(counter).unwrap(), "8\n");
}

#[tokio::test]
async fn modes_and_min_hold_decide_who_is_busy() {
    let (server, locks) = redis().await;
    let _reader = locks.lock("r").shared().acquire().await.unwrap();
    let _one_of_two = locks.lock("p").permits(2).acquire().await.unwrap();
    for (words, status) in [
        ("r --wait 0", 75),
        ("r --wait 100ms", 75),
        ("r --shared", 0),
        ("p --permits 2", 0),
        ("p --permits 3", 0),
        ("p --permits 1 --wait 0", 75),
        ("r --prefix other:", 0),
        ("cron --min-hold 1m", 0),
        ("cron --min-hold 1m", 75),
    ] {
        let run = finish(&mut lockctl(&server.url(), &format!("run {words} -- echo ran"))).await;
        assert_eq!((run.status, run.out.is_empty()), (status, status != 0), "{words}: {run:?}");
    }
}

#[tokio::test]
async fn a_command_may_run_for_longer_than_its_ttl() {
    let (server, _) = redis().await;
    assert_eq!(Running::start(&server.url(), "--ttl 2", "sleep 4").status().await, Some(0));
}

#[tokio::test]
async fn signals_are_forwarded() {
    let (server, locks) = redis().await;
    let script = "trap 'echo usr1' USR1; echo up; read _; echo again; exec sleep 60";
    let mut run = Running::start(&server.url(), "--wait 0", script);
    run.line().await;
    run.signal(Signal::SIGUSR1);
    assert_eq!(run.line().await.unwrap(), "usr1");
    run.signal(Signal::SIGTERM);
    assert_eq!(run.status().await, Some(143));
    assert!(locks.inspect("k").await.unwrap().is_free());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_real_time_signal_shows_in_the_status() {
    let (server, _) = redis().await;
    assert_eq!(Running::start(&server.url(), "--wait 0", "kill -40 $$").status().await, Some(168));
}

#[tokio::test]
async fn an_interrupted_wait_leaves_the_queue() {
    let (server, locks) = redis().await;
    let _held = locks.lock("k").acquire().await.unwrap();
    let mut run = Running::start(&server.url(), "--wait forever", "echo ran");
    until_queued(&locks).await;
    run.signal(Signal::SIGTERM);
    assert_eq!((run.status().await, run.line().await), (None, None));
    assert!(locks.inspect("k").await.unwrap().waiters.is_empty());
}

#[tokio::test]
async fn nohup_covers_the_wait_and_the_command() {
    let (server, locks) = redis().await;
    let held = locks.lock("k").acquire().await.unwrap();
    let arguments = [LOCKCTL, "--url", &server.url(), "run", "k", "--", "sh", "-c", "kill -HUP $$"];
    let mut run = Running::of(Command::new("nohup").args(arguments).kill_on_drop(true));
    until_queued(&locks).await;
    run.signal(Signal::SIGHUP);
    // Long enough for the signal to find it waiting. If not, it is forwarded, with the same result.
    sleep(Duration::from_millis(100)).await;
    drop(held);
    assert_eq!(run.status().await, Some(0));
}

#[tokio::test]
async fn the_release_follows_the_last_process_of_the_group() {
    let (server, locks) = redis().await;
    let mut run = Running::start(&server.url(), "--wait 0", "sleep 60 & echo $!; exit 3");
    let straggler = run.pid_on_next_line().await;
    assert!(locks.lock("k").wait(Duration::from_millis(300)).acquire().await.is_err());
    kill(straggler, Signal::SIGKILL).unwrap();
    assert_eq!(run.status().await, Some(3));
    assert!(locks.inspect("k").await.unwrap().is_free());
}
