//! The README's first command, with and without a server.

use std::process::Command;

use lock_testkit::{EtcdCluster, MySqlServer, PostgresServer, RedisServer};

fn flash_sale(store: Option<(&str, String)>) -> String {
    let test = std::env::current_exe().unwrap();
    // Cargo names no example's path, and keeps tests at a depth of its own choosing.
    let mut places = test.ancestors().map(|folder| folder.join("examples/flash_sale"));
    let example = places.find(|it| it.is_file()).expect("a plain `cargo test` builds the examples");
    let mut sale = Command::new(example);
    let output = sale.env_remove("LOCK_URL").env_remove("REDIS_URL").envs(store).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(
        report.contains("too many") && report.contains("with the attribute: sold 100, exactly"),
        "{report}"
    );
    report
}

#[test]
fn in_memory_it_oversells_only_without_the_attribute() {
    assert!(flash_sale(None).contains("no server"));
}

#[tokio::test]
async fn four_processes_sell_exactly_the_stock_even_when_a_holder_is_killed() {
    let servers =
        tokio::try_join!(RedisServer::start(), PostgresServer::start(), MySqlServer::start());
    let ((redis, postgres, mysql), directory) = (servers.unwrap(), tempfile::tempdir().unwrap());
    let sqlite = format!("sqlite://{}/locks.db", directory.path().display());
    let etcd = EtcdCluster::start().await.unwrap();
    let others = [postgres.url(), mysql.url(), etcd.url(), sqlite].map(|url| ("LOCK_URL", url));
    // In turn: five sales at once leave two cores too little time for any of their deadlines.
    for store in others.into_iter().chain([("REDIS_URL", redis.url())]) {
        assert!(flash_sale(Some(store)).contains("a crash: sold 100, exactly"));
    }
}
