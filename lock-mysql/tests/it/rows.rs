//! Format version 1: a fixed example of a row, the table that holds it, and its removal.

use lock_core::backend::{Acquisition, Claim};
use lock_core::{HolderState, LockBackend, Mode};
use lock_mysql::mysql_async::prelude::Queryable;
use lock_testkit::eventually;

use crate::setup::*;

const TABLE: &str = "CREATE TABLE lock_leases (
    name VARBINARY(2049) NOT NULL PRIMARY KEY,
    journal LONGBLOB NOT NULL,
    cut BINARY(16),
    touched DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = 'lock-mysql format 1'";

/// A time; calls, with no floor; one acquire by owner 1, exclusive, for 30 s, with no place, ticket or
/// predecessor, from process 7 on "web" in "f" with no label; and the entry's id.
const JOURNAL: &str = "CONCAT('2100-01-01 00:00:00.000001', x'0100', x'0100',
    x'00000000000000000000000000000001', x'00', x'8087a70e', x'00000000', x'03776562', x'07', x'0166', x'00',
    x'0123456789abcdef0123456789abcdef')";

#[tokio::test]
async fn a_stored_row_keeps_its_meaning_and_a_damaged_one_fails_alone() {
    let database = database().await;
    let rows = format!(
        "{TABLE}; INSERT INTO lock_leases (name, journal) VALUES ('k', {JOURNAL}), ('bad', 'junk')"
    );
    database.execute(&rows).await.unwrap();
    let backend = connect(database.url()).await;
    let [holder] = &backend.inspect("k").await.unwrap().holders[..] else { panic!("no holder") };
    let caller = holder.caller.as_ref().unwrap();
    assert_eq!(
        (holder.mode, holder.state, holder.fence, holder.time_left.unwrap().as_secs()),
        (Mode::Exclusive, HolderState::Active, Some(4_102_444_800_000_001), 30)
    );
    assert_eq!((&*caller.host, caller.process, &*caller.function), ("web", 7, "f"));

    let [held, bad, free] = ["k", "bad", "free"].map(|key| Claim::new(key, Mode::Exclusive, LONG));
    let (held, bad, free) =
        tokio::join!(backend.acquire(&held), backend.acquire(&bad), backend.acquire(&free));
    assert_eq!(held.unwrap(), Acquisition::Busy);
    assert!(bad.unwrap_err().to_string().contains("damaged"));
    assert!(matches!(free, Ok(Acquisition::Granted { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sweep_removes_idle_rows_past_one_page_and_spares_those_in_use() {
    let database = database().await;
    let (locks, mut admin) = (manager(database.url()).await, database.connection().await.unwrap());
    let held = locks.lock("held").ttl(LONG * 10).acquire().await.unwrap();
    for part in 0..2 {
        locks
            .lock_all((0..600).map(|n| format!("idle{part}:{n}")))
            .run(|_| async {})
            .await
            .unwrap();
    }
    assert_eq!(locks.list("").await.unwrap().len(), 1);
    let age = "UPDATE lock_leases SET touched = touched - INTERVAL 1 HOUR,
        journal = IF(name = x'ff7377656570', '9000000000000000', journal)";
    admin.query_drop(age).await.unwrap();
    let sweeper = manager(database.url()).await;
    assert!(sweeper.lock("other").try_acquire().await.unwrap().is_some());
    let idle = "lock_leases WHERE name LIKE 'idle%'";
    eventually("they are swept", async || count(&mut admin, idle).await == 0).await;
    held.release().await.unwrap();
}
