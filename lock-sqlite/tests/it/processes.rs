//! Real processes on one file. Each is this test program, running `child`.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use lock_core::{Lease, LockManager};
use lock_sqlite::SqliteBackendBuilder;

use crate::setup::Place;

fn start(path: &Path, turns: usize) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "processes::child", "--ignored", "--nocapture"]).stdout(Stdio::null());
    command.env("LOCK_FILE", path).env("LOCK_TURNS", turns.to_string()).spawn().unwrap()
}

/// Each turn adds its token to a ledger, by a read and a later write.
#[tokio::test]
#[ignore = "the other tests here run it, as a process of its own"]
async fn child() {
    let Some(path) = env::var_os("LOCK_FILE").map(PathBuf::from) else { return };
    let locks = LockManager::new(SqliteBackendBuilder::from(&*path).connect().await.unwrap());
    let (ledger, draft) = (&path.with_extension("ledger"), &path.with_extension("draft"));
    for _ in 0..env::var("LOCK_TURNS").unwrap().parse().unwrap() {
        let body = async |lease: Lease| {
            let so_far = fs::read_to_string(ledger).unwrap_or_default();
            tokio::task::yield_now().await;
            fs::write(draft, format!("{so_far}{}\n", lease.fence())).unwrap();
            fs::rename(draft, ledger).unwrap();
        };
        locks.lock("k").ttl(Duration::from_secs(3)).wait(Duration::MAX).run(body).await.unwrap();
    }
}

fn ledger(place: &Place) -> Vec<u64> {
    let text = fs::read_to_string(place.path.with_extension("ledger")).unwrap_or_default();
    let tokens: Vec<u64> = text.lines().map(|line| line.parse().unwrap()).collect();
    assert!(tokens.is_sorted_by(|a, b| a < b), "a token fell or came twice");
    tokens
}

#[test]
fn twenty_that_start_at_once_make_one_file_and_lose_no_update() {
    let place = Place::new();
    let children: Vec<_> = (0..20).map(|_| start(&place.path, 20)).collect();
    let statuses: Vec<_> = children.into_iter().map(|mut child| child.wait().unwrap()).collect();
    assert!(statuses.iter().all(|status| status.success()), "{statuses:?}");
    assert_eq!(ledger(&place).len(), 400);
}

#[test]
fn those_that_are_killed_at_work_leave_a_sound_file() {
    let place = Place::new();
    for round in 1..=2 {
        let (mut children, before) =
            ([(); 4].map(|()| start(&place.path, 5000)), ledger(&place).len());
        let has_worked = (0..3000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            ledger(&place).len() > before + 30
        });
        children.iter_mut().for_each(|child| child.kill().unwrap());
        children.iter_mut().for_each(|child| drop(child.wait()));
        assert!(has_worked, "nothing was granted in round {round}");
    }
    let connection = rusqlite::Connection::open(&place.path).unwrap();
    let verdict: String =
        connection.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
    assert_eq!(verdict, "ok");
}
