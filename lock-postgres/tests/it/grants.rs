//! A new table does not inherit the database's default privileges.

use lock_core::LockManager;
use lock_postgres::LeaseTable;
use tokio_postgres::error::SqlState;

use crate::setup::*;

/// Each would read, end or forge a lease, or upset the tokens.
const MEDDLING: [&str; 15] = [
    "SELECT FROM lock_leases",
    "DELETE FROM lock_leases",
    "TRUNCATE lock_leases",
    "INSERT INTO lock_leases_checks VALUES ('k', 1)",
    "LOCK lock_leases_checks",
    "SELECT nextval('lock_leases_tokens')",
    "SELECT setval('lock_leases_tokens', 1)",
    "SELECT lock_leases_acquire('{a}', '{o}', '{1}', '{x}', 1)",
    "SELECT lock_leases_renew('{k}', '{o}', '{1}')",
    "SELECT lock_leases_release('{k}', '{o}')",
    "SELECT lock_leases_load('{k}')",
    "SELECT lock_leases_reserve('{k}', '{1}', '{1}')",
    "SELECT lock_leases_save('{k}', '{1}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}',
        '{}', '{}', '{}')",
    "SELECT lock_leases_catch_up(9000000000000000)",
    "SELECT lock_leases_check('k', 1)",
];

#[tokio::test]
async fn default_privileges_open_nothing_and_the_documented_grants_are_enough() {
    let roles = r#"CREATE ROLE "Anon web"; CREATE ROLE worker LOGIN PASSWORD 'worker';
        CREATE ROLE migrator LOGIN PASSWORD 'migrator'"#;
    database().await.connection().await.unwrap().batch_execute(roles).await.unwrap();
    let address = server().await.address();

    for (grantee, migrate) in [(r#""Anon web""#, false), (r#""Anon web""#, true), ("PUBLIC", false)]
    {
        let database = database().await;
        let url = |role| format!("postgres://{role}:{role}@{address}/{}", database.name());
        let admin = database.connection().await.unwrap();
        let run = async |sql: &str| admin.batch_execute(sql).await;
        run("GRANT CREATE ON SCHEMA public TO migrator; SET ROLE migrator").await.unwrap();
        for kind in ["TABLES", "SEQUENCES", "FUNCTIONS"] {
            let open = format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {grantee}");
            run(&open).await.unwrap();
        }
        if migrate {
            run(&LeaseTable::default().create_sql()).await.unwrap();
        }
        grant(&connect(url("migrator")).await, &claim("k")).await;

        run(r#"SET ROLE "Anon web""#).await.unwrap();
        for sql in MEDDLING {
            let error = run(&format!("SELECT; {sql}")).await.expect_err(sql);
            assert_eq!(error.code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE), "{sql}: {error:?}");
        }

        let grants = "SET ROLE migrator;
            GRANT SELECT, INSERT, UPDATE, DELETE ON lock_leases, lock_leases_checks TO worker;
            GRANT USAGE, UPDATE ON SEQUENCE lock_leases_tokens TO worker";
        run(grants).await.unwrap();
        // A migration that runs again must not take them back.
        run(&LeaseTable::default().create_sql()).await.unwrap();
        let worker = connect(url("worker")).await;
        assert!(is_busy(&worker, "k").await);
        contend(&[LockManager::new(worker)], 3).await;
    }
}
