//! Creating the table, naming it, and keeping it empty.

use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::backend::{Claim, Release};
use lock_core::{LockBackend, LockManager, Mode};
use lock_postgres::{LeaseTable, PostgresBackend};

use crate::setup::*;

const CHILD_URL: &str = "LOCK_TEST_CHILD_URL";

#[tokio::test]
async fn twenty_processes_create_the_table_at_once() {
    if let Ok(url) = std::env::var(CHILD_URL) {
        grant(&connect(url).await, &claim(&std::process::id().to_string())).await;
        return;
    }
    let database = database().await;
    set_default(&database, "default_transaction_isolation = serializable").await;
    // Holds each process up at its first CREATE, or behind the one that is there.
    let (gate, client) =
        (database.connection().await.unwrap(), database.connection().await.unwrap());
    gate.batch_execute("BEGIN; CREATE SCHEMA locks").await.unwrap();
    let url = format!("{}?lock_schema=locks&connect_timeout=60", database.url());
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "table::twenty_processes_create_the_table_at_once"]);
    child.env(CHILD_URL, url).stdout(Stdio::piped());
    let children: Vec<_> = (0..20).map(|_| child.spawn().unwrap()).collect();
    eventually("all wait", async || sessions(&client, "wait_event_type = 'Lock'").await == 20)
        .await;
    gate.batch_execute("ROLLBACK").await.unwrap();

    for output in children.into_iter().map(|child| child.wait_with_output().unwrap()) {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    assert_eq!(count(&client, &format!("locks.{LEASES}")).await, 20);
}

#[tokio::test]
async fn any_name_is_only_a_name() {
    let (database, default, mut client) = fresh().await;
    grant(&default, &claim("k")).await;
    let longest = "é".repeat(27);
    let names = ["Lock_Leases", "\"; DROP TABLE lock_leases; --", "a'b\\c.d\n%s", "c", "keys"];
    for name in names.into_iter().chain(["$body$ $create$ $bodyx$", "{table}}{", &longest]) {
        let table = LeaseTable::new(name, name).unwrap();
        let backend = connect_with(PostgresBackend::builder(database.url()).table(table)).await;
        let holder = claim("k");
        let fence = grant(&backend, &holder).await;
        backend.renew(&holder).await.unwrap();
        assert_eq!(backend.keys("").await.unwrap(), ["k"]);
        let transaction = client.transaction().await.unwrap();
        backend.table().check_lease(&transaction, "k", fence).await.unwrap();
        transaction.commit().await.unwrap();
        contend(&[LockManager::new(backend)], 2).await;
        let found = "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = $1";
        client.query_one(found, &[&name]).await.unwrap();
    }
    assert!(is_busy(&default, "k").await);

    for name in ["", "a\0b", &format!("{longest}x")] {
        let error = LeaseTable::new("public", name).unwrap_err();
        assert!(error.to_string().contains("1 to 54 bytes"), "{error}");
    }
}

#[tokio::test]
async fn a_migration_and_the_documented_grants_are_enough() {
    let database = database().await;
    let admin = database.connection().await.unwrap();
    admin.batch_execute("CREATE ROLE app LOGIN PASSWORD 'app'").await.unwrap();
    let url = format!("postgres://app:app@{}/{}", server().await.address(), database.name());
    let error = PostgresBackend::builder(&url).create_table(false).connect().await.unwrap_err();
    assert!(error.to_string().contains("create_sql") && !error.is_transient(), "{error}");

    for _ in 0..2 {
        admin.execute(&LeaseTable::default().create_sql(), &[]).await.unwrap();
    }
    let backend = connect(url.clone()).await;
    let error = backend.acquire(&claim("k")).await.unwrap_err();
    assert!(error.to_string().contains("permission denied") && !error.is_transient(), "{error}");

    let grants = "GRANT SELECT, INSERT, UPDATE, DELETE ON lock_leases, lock_leases_checks TO app;
        GRANT USAGE, UPDATE ON SEQUENCE lock_leases_tokens TO app";
    admin.batch_execute(grants).await.unwrap();
    admin.batch_execute("SELECT setval('lock_leases_tokens', 1)").await.unwrap();
    let fence = grant(&backend, &claim("k")).await;
    let check = format!("SET ROLE app; SELECT lock_leases_check('k', {fence})");
    admin.batch_execute(&check).await.unwrap();
    contend(&[LockManager::new(backend)], 3).await;
}

#[tokio::test]
async fn a_table_of_another_format_is_left_alone() {
    let database = database().await;
    let client = database.connection().await.unwrap();
    client.batch_execute("CREATE TABLE lock_leases (mine int)").await.unwrap();
    let error = PostgresBackend::connect(database.url()).await.unwrap_err();
    assert!(error.to_string().contains("format 1") && !error.is_transient(), "{error}");
}

#[tokio::test]
async fn held_locks_pin_no_connection_and_released_ones_leave_no_row() {
    let (_, backend, client) = fresh().await;
    let locks = LockManager::builder(backend).ttl(LONG).build();
    let requests = (0..1000).map(|n| locks.lock(format!("\0{n}")));
    let requests = requests.enumerate().map(|(n, one)| if n % 2 == 0 { one.shared() } else { one });
    let guards = join_all(requests.map(|request| request.acquire())).await;
    assert_eq!(count(&client, LEASES).await, 1000);
    assert!(count(&client, "(SELECT DISTINCT xmin::text FROM lock_leases) AS commits").await < 100);
    assert!(sessions(&client, "true").await <= 4);
    eventually("all are idle", async || sessions(&client, "state <> 'idle'").await == 0).await;

    for released in join_all(guards.into_iter().map(|guard| guard.unwrap().release())).await {
        released.unwrap();
    }
    contend(std::slice::from_ref(&locks), 4).await;
    assert_eq!(count(&client, LEASES).await, 0);
    drop(locks);
    eventually("the connections close", async || sessions(&client, "true").await == 0).await;
}

#[tokio::test]
async fn rows_of_crashed_holders_are_swept_away() {
    let (database, crashed, client) = fresh().await;
    grant(&crashed, &claim("alive")).await;
    let ttl = Duration::from_millis(50);
    grant(&crashed, &Claim::new("dead", Mode::Exclusive, ttl)).await;
    tokio::time::sleep(ttl * 2).await;

    let next = connect(database.url()).await;
    assert!(is_busy(&next, "alive").await);
    eventually("the row goes", async || count(&client, LEASES).await == 1).await;
    assert!(is_busy(&next, "alive").await);
}

#[tokio::test]
async fn one_bad_key_does_not_fail_its_batch() {
    let (_, backend, client) = fresh().await;
    grant(&backend, &claim("damaged")).await;
    client
        .batch_execute("UPDATE lock_leases SET body = 'nonsense' WHERE key = 'damaged'")
        .await
        .unwrap();
    grant(&backend, &claim("taken")).await;
    let huge: String = std::iter::repeat_with(fastrand::alphanumeric).take(9000).collect();
    let claims = ["damaged", &huge, "taken", "free", "nul\0"].map(claim);
    let answers = join_all(claims.iter().map(|claim| backend.acquire(claim))).await;
    let good: Vec<bool> = answers.iter().map(Result::is_ok).collect();
    assert_eq!(good, [false, false, true, true, true], "{answers:?}");
}

#[tokio::test]
async fn plans_made_on_a_tiny_table_do_not_scan_a_large_one() {
    let (database, _, _) = fresh().await;
    // The trigger draws a number, so that the acquire has to draw its token again.
    let setup = "CREATE FUNCTION draw() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN PERFORM nextval('lock_leases_tokens'); RETURN NULL; END $$;
        CREATE TRIGGER draw AFTER INSERT ON lock_leases EXECUTE FUNCTION draw()";
    let calls =
        "SELECT lock_leases_acquire('{a,b}', '{o,o}', '{60000000,60000000}', '{x,x}', 9000);
        SELECT lock_leases_renew('{a,b}', '{o,o}', '{1,1}'), lock_leases_load('{a,b}');
        SELECT lock_leases_release('{a,b}', '{o,o}')";
    let fill = |rows: u32| {
        format!(
            "INSERT INTO lock_leases SELECT n::text::bytea, 0, 0
            FROM generate_series(1, {rows}) AS n ON CONFLICT DO NOTHING"
        )
    };
    let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
        WHERE relname = 'lock_leases'";
    database.connection().await.unwrap().batch_execute(setup).await.unwrap();
    for rows in [0, 1, 5] {
        let client = database.connection().await.unwrap();
        for sql in ["TRUNCATE lock_leases", &fill(rows), "VACUUM ANALYZE lock_leases", calls] {
            client.batch_execute(sql).await.unwrap();
        }
        client.batch_execute(&format!("BEGIN; {}", fill(5000))).await.unwrap();
        let before: i64 = client.query_one_scalar(read, &[]).await.unwrap();
        client.batch_execute(calls).await.unwrap();
        let after: i64 = client.query_one_scalar(read, &[]).await.unwrap();
        assert!((1..50).contains(&(after - before)), "{} rows read", after - before);
    }
}

#[tokio::test]
async fn statements_prepared_on_a_tiny_table_do_not_scan_a_large_one() {
    let (_, backend, client) = fresh().await;
    let fill = "INSERT INTO lock_leases SELECT n::text::bytea, 0, 1::int8 << 62
        FROM generate_series(1, 5000) AS n";
    // A new analysis would have the statements planned again.
    let tiny = "ALTER TABLE lock_leases SET (autovacuum_enabled = off); ANALYZE lock_leases";
    for sql in [tiny, fill] {
        client.batch_execute(sql).await.unwrap();
        for _ in 0..20 {
            let holder = claim("k");
            grant(&backend, &holder).await;
            assert_eq!(backend.release(&holder).await.unwrap(), Release::Released);
        }
    }
    // A session reports what it has read when it ends.
    drop(backend);
    let counted = "pg_stat_user_tables WHERE relname = 'lock_leases' AND n_tup_del >= 40";
    eventually("all is reported", async || count(&client, counted).await == 1).await;
    let few = format!("{counted} AND seq_tup_read + idx_tup_fetch < 20000");
    assert_eq!(count(&client, &few).await, 1);
}
