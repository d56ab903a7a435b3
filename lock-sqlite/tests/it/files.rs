//! The file: its format, its loss, a reboot, and files that will not do.

use std::fs;
use std::path::Path;
use std::time::Duration;

use lock_core::{HolderState, LockManager, Mode};
use lock_sqlite::SqliteBackendBuilder;
use lock_testkit::{Occupant, eventually};

use crate::setup::*;

/// Format version 1. The record has a time and a last token; one holder, who is owner 1, exclusive and
/// active, with token 9, from 5 until 2^62, in process 7 on "web" in "f" with no label; and no waiter.
const FILE: &str = "PRAGMA journal_mode = WAL; PRAGMA application_id = 1819239275; PRAGMA user_version = 1;
    CREATE TABLE locks (key BLOB PRIMARY KEY, expires INTEGER NOT NULL, record BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE clock (opens, boot, uptime, wall, time, last_number, reserved, forced);
    INSERT INTO clock VALUES (0, 'an earlier boot', 1, 1, 5, 9, 8000000000000000, 0);
    INSERT INTO locks VALUES (x'6b', 1 << 62,
        x'0509010000000000000000000000000000000100000905808080808080808040037765620701660000');
    INSERT INTO locks VALUES (CAST('bad' AS BLOB), 1 << 62, x'ff');";

async fn refusal(path: &Path) -> String {
    SqliteBackendBuilder::from(path).connect().await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_stored_file_keeps_its_meaning_and_a_damaged_row_fails_alone() {
    let place = Place::new();
    place.execute(FILE);
    let locks = place.manager().await;
    let [holder] = &locks.inspect("k").await.unwrap().holders[..] else { panic!("no holder") };
    let caller = holder.caller.as_ref().unwrap();
    assert_eq!(
        (holder.mode, holder.state, holder.fence),
        (Mode::Exclusive, HolderState::Active, Some(9))
    );
    assert_eq!((&*caller.host, caller.process, &*caller.function), ("web", 7, "f"));

    let [held, bad, free] = ["k", "bad", "free"].map(|key| locks.lock(key).try_acquire());
    let (held, bad, free) = tokio::join!(held, bad, free);
    assert!(held.unwrap().is_none());
    assert!(format!("{bad:?}").contains("damaged"), "{bad:?}");
    assert!(free.unwrap().unwrap().fence() > 8_000_000_000_000_000);
}

/// A changed boot id and an earlier wall clock in the file stand in for a reboot of ten minutes.
#[tokio::test]
async fn a_reboot_ends_leases_by_the_time_that_passed_and_keeps_a_min_hold() {
    let place = Place::new();
    let locks = place.manager().await;
    locks.lock("job").min_hold(LONG).run(|_| async {}).await.unwrap();
    let dead = locks.lock("k").renew(false).acquire().await.unwrap();
    place.execute("UPDATE clock SET boot = 'earlier', uptime = 1 << 50, wall = wall - 600000000");

    let locks = place.manager().await;
    let left = locks.inspect("job").await.unwrap().holders[0].time_left.unwrap();
    assert!((2900..=3000).contains(&left.as_secs()), "{left:?}");
    assert!(locks.lock("k").try_acquire().await.unwrap().unwrap().fence() > dead.fence());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_file_stops_holders_before_a_rival_enters() {
    let place = Place::new();
    let newcomer =
        || LockManager::new(SqliteBackendBuilder::from(&*place.path).connect_lazy().unwrap());
    let (locks, idle) = (newcomer(), newcomer());
    idle.lock("warm").run(|_| async {}).await.unwrap();
    for (suffixes, rival) in [(&[""][..], newcomer()), (&["", "-wal", "-shm"], idle)] {
        let holder = Occupant::enter(locks.lock("k")).await;
        for suffix in suffixes {
            fs::remove_file(format!("{}{suffix}", place.path.display())).unwrap();
        }
        let guard = rival.lock("k").acquire().await.unwrap();
        assert!(!holder.is_inside(), "two bodies at once");
        assert!(locks.lock("k").try_acquire().await.unwrap().is_none(), "two holders");
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_file_that_will_not_do_is_refused_and_left_as_it_was() {
    let place = Place::new();
    place.execute("CREATE TABLE orders (id INTEGER)");
    let before = fs::read(&place.path).unwrap();
    assert!(refusal(&place.path).await.contains("a file of their own"));
    assert_eq!(fs::read(&place.path).unwrap(), before);

    place.execute("PRAGMA application_id = 1819239275; PRAGMA user_version = 2");
    assert!(refusal(&place.path).await.contains("later version"));
    fs::write(&place.path, "no database, but long enough to have had a header").unwrap();
    assert!(refusal(&place.path).await.contains("not a database"));
    assert!(
        refusal(&place.directory.path().join("missing/locks.db")).await.contains("No such file")
    );
}

/// `/proc` stands in for a network file system: neither is known to be a local disk.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_file_system_that_is_not_known_to_be_local_is_refused() {
    assert!(refusal(Path::new("/proc/locks.db")).await.contains("local_disk=true"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_that_is_frozen_fails_calls_with_its_cause_and_costs_no_long_lease() {
    let place = Place::new();
    let locks = LockManager::builder(connect(place.path.clone()).await);
    let locks = locks.store_timeout(Duration::from_secs(4)).build();
    let held = locks.lock("held").acquire().await.unwrap();
    let frozen = rusqlite::Connection::open(&place.path).unwrap();
    frozen.execute_batch("BEGIN IMMEDIATE").unwrap();
    let error = locks.check().await.unwrap_err();
    assert!(format!("{error:?}").contains("frozen in a write"), "{error:?}");
    drop(frozen);
    held.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_rows_nor_the_log_grow_without_end() {
    let place = Place::new();
    let locks = place.manager().await;
    let _held = locks.lock("held").acquire().await.unwrap();
    let label = "x".repeat(200);
    for round in 0..24 {
        let keys = (0..500).map(|n| format!("{n:01000}:{round}"));
        let request = locks.lock_all(keys).label(&label).min_hold(Duration::from_secs(1));
        request.run(|_| async {}).await.unwrap();
    }
    let log = fs::metadata(format!("{}-wal", place.path.display())).unwrap().len();
    assert!(log < 40 << 20, "the log has {log} bytes");
    eventually("they run out", async || locks.list("").await.unwrap().len() == 1).await;
    let sweeper = place.manager().await;
    sweeper.lock("other").run(|_| async {}).await.unwrap();
    eventually("they are swept", async || place.rows() == 1).await;
}
