//! Runs on a pseudo-terminal.

use rexpect::session::{PtySession, spawn_command};
use tokio::signal::unix::{SignalKind, signal};

use super::*;

/// Runs a script in which `$L` is `lockctl`.
fn on_terminal(server: &RedisServer, script: &str) -> PtySession {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script]).env("L", LOCKCTL).env("LOCK_URL", server.url());
    spawn_command(shell, Some(20_000)).unwrap()
}

#[tokio::test]
async fn the_command_reads_the_terminal_and_then_gives_it_back() {
    let (server, _) = redis().await;
    for pipeline in ["", "| cat"] {
        let command = "sh -c 'echo ask; read a; echo got $a'";
        let script = format!("$L run k -- {command} {pipeline}; read b; echo then $b");
        let mut session = on_terminal(&server, &script);
        session.exp_string("ask").unwrap();
        session.send_line("one").unwrap();
        session.exp_string("got one").unwrap();
        session.send_line("two").unwrap();
        session.exp_string("then two").unwrap();
    }
}

#[tokio::test]
async fn control_z_is_refused_and_control_c_ends_the_command() {
    let (server, locks) = redis().await;
    // Tests that run as a background job ignore SIGINT, and so would the shell. A handler is not inherited.
    let _handled = signal(SignalKind::interrupt()).unwrap();
    let script = "$L run k -- sh -c 'echo up; read a; echo got $a; read b'; echo status $?";
    let mut session = on_terminal(&server, script);
    session.exp_string("up").unwrap();
    session.send_control('z').unwrap();
    session.send_line("one").unwrap();
    session.exp_string("got one").unwrap();
    session.send_control('c').unwrap();
    session.exp_string("status 130").unwrap();
    assert!(locks.inspect("k").await.unwrap().is_free());
}

#[tokio::test]
async fn a_wait_says_who_holds_the_lock() {
    let (server, locks) = redis().await;
    let held = locks.lock("k").label("nightly").acquire().await.unwrap();
    let mut session = on_terminal(&server, "$L run k -- echo ran");
    session.exp_string("waiting for \"k\", held by").unwrap();
    session.exp_string(&format!("pid {} (nightly) for ", std::process::id())).unwrap();
    held.release().await.unwrap();
    session.exp_string("ran").unwrap();
}
