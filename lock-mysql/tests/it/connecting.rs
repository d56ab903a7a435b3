//! Logins, TLS, the table, and servers that are not safe.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::Credentials;
use lock_mysql::mysql_async::Opts;
use lock_mysql::{LeaseTable, MySqlBackend, MySqlBackendBuilder};
use lock_testkit::{MySqlDatabase, MySqlServer, eventually};

use crate::setup::*;

/// The URL of a new account that has only these `rights` in the database.
async fn account(
    server: &MySqlServer,
    database: &MySqlDatabase,
    rights: &str,
    rule: &str,
) -> String {
    let (name, user) = (database.name(), format!("u{}", fastrand::u32(..)));
    let make = format!(
        "CREATE USER {user} IDENTIFIED BY 'p@ss' {rule}; GRANT {rights} ON {name}.* TO {user}"
    );
    database.execute(&make).await.unwrap();
    format!("mysql://{user}:p@ss@{}/{name}?restart_grace=0s", server.address())
}

async fn works(url: String) {
    manager(url).await.lock("k").run(|_| async {}).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_start_together_make_one_table() {
    let url = format!("{}?lock_table=my%20`locks'%C3%A9", database().await.url());
    let clients = join_all((0..12).map(|_| manager(url.clone()))).await;
    let guards = join_all(clients.iter().map(|locks| locks.lock("k").try_acquire())).await;
    assert_eq!(guards.iter().filter(|guard| guard.as_ref().unwrap().is_some()).count(), 1);
}

#[tokio::test]
async fn after_a_migration_four_rights_are_enough() {
    let database = database().await;
    let url = account(server().await, &database, "SELECT, INSERT, UPDATE, DELETE", "").await;
    assert!(refusal(url.clone()).await.contains("CREATE command denied"));
    assert!(refusal(format!("{url}&create_table=false")).await.contains("does not exist"));
    database.execute(&LeaseTable::default().create_sql()).await.unwrap();
    works(url).await;
}

#[tokio::test]
async fn a_table_of_another_kind_is_refused() {
    let database = database().await;
    connect(database.url()).await;
    database.execute("ALTER TABLE lock_leases COMMENT = 'lock-mysql format 2'").await.unwrap();
    assert!(refusal(database.url()).await.contains("later format"));
    let myisam = "CREATE TABLE other (n INT) ENGINE = MyISAM COMMENT = 'lock-mysql format 1'";
    database.execute(myisam).await.unwrap();
    assert!(refusal(format!("{}?lock_table=other", database.url())).await.contains("InnoDB"));
}

#[tokio::test]
async fn a_wrong_login_is_refused_for_good_and_a_callback_can_mend_it() {
    let (server, database) = (server().await, database().await);
    let url = account(server, &database, "ALL", "").await.replace("p@ss", "hunter2");
    let error = MySqlBackend::connect(&url).await.unwrap_err();
    assert!(!error.is_transient() && !format!("{error:?}").contains("hunter2"), "{error:?}");
    let login = async || Ok::<_, std::io::Error>(Credentials::password("p@ss"));
    MySqlBackend::builder(url).credentials(login).connect().await.unwrap();

    assert!(refusal(format!("mysql://{}", server.address())).await.contains("no database"));
    let builder = MySqlBackendBuilder::from(Opts::from_url(&database.url()).unwrap());
    builder.restart_grace(Duration::ZERO).connect().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_not_safe_is_refused_at_connect_and_when_it_becomes_so() {
    let server = MySqlServer::start().await.unwrap();
    let (locks, database) = (manager(server.url()).await, server.database());
    let mut admin = database.connection().await.unwrap();
    for (setting, bad, good) in [("read_only", 1, 0), ("innodb_flush_log_at_trx_commit", 2, 1)] {
        locks.check().await.unwrap();
        database.execute(&format!("SET GLOBAL {setting} = {bad}")).await.unwrap();
        // On a connection that was open before, so nothing has told the backend yet.
        assert!(locks.lock(setting).try_acquire().await.is_err());
        let error = locks.check().await.unwrap_err();
        assert!(format!("{error:?}").contains(setting), "{error:?}");
        assert!(refusal(server.url()).await.contains(setting));
        if setting == "read_only" {
            // This account has the right to write there, which would break a replica.
            assert_eq!(count(&mut admin, "lock_leases WHERE name = 'read_only'").await, 0);
        } else {
            works(format!("{}?allow_unflushed=true", server.url())).await;
        }
        database.execute(&format!("SET GLOBAL {setting} = {good}")).await.unwrap();
        eventually("it grants again", async || locks.check().await.is_ok()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_is_used_unasked_and_checked_when_asked() {
    let server = MySqlServer::builder().tls().start().await.unwrap();
    let (certificates, directory) = (server.certificates().unwrap(), tempfile::tempdir().unwrap());
    let file = |name: &str, text: &str| {
        std::fs::write(directory.path().join(name), text).unwrap();
        format!("&{name}={}", directory.path().join(name).display())
    };
    let url = account(&server, server.database(), "ALL", "REQUIRE SSL").await;
    let authority = file("ssl-ca", &certificates.ca);
    works(url.clone()).await;
    works(format!("{url}&ssl-mode=VERIFY_IDENTITY{authority}")).await;
    assert!(refusal(format!("{url}&ssl-mode=DISABLED")).await.contains("denied"));
    let stranger = file("sslca", &certificates.client_certificate);
    for options in ["&ssl-mode=VERIFY_IDENTITY", &stranger] {
        let error = MySqlBackend::connect(format!("{url}{options}")).await.unwrap_err();
        assert!(error.to_string().contains("certificate") && !error.is_transient(), "{error:?}");
    }

    let url = account(&server, server.database(), "ALL", "REQUIRE X509").await;
    assert!(refusal(url.clone()).await.contains("denied"));
    let certificate = file("ssl-cert", &certificates.client_certificate);
    works(format!("{url}{certificate}{}", file("ssl-key", &certificates.client_key))).await;
}

#[tokio::test]
async fn a_server_without_tls_is_refused_if_the_url_requires_it() {
    let builder = MySqlServer::builder().setting("tls_version", "");
    let server = builder.setting("loose_ssl", "OFF").start().await.unwrap();
    assert!(refusal(format!("{}?ssl-mode=REQUIRED", server.url())).await.contains("has no TLS"));
    works(server.url()).await;
}
