//! The README's first command, with and without a server.

use std::process::Command;

use lock_testkit::RedisServer;

fn flash_sale(redis_url: Option<String>) -> String {
    let tests = std::env::current_exe().unwrap();
    let mut sale =
        Command::new(tests.parent().unwrap().with_file_name("examples").join("flash_sale"));
    let output =
        sale.env_remove("REDIS_URL").envs(redis_url.map(|url| ("REDIS_URL", url))).output();
    let output = output.expect("the examples are built by a plain `cargo test`");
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
    let server = RedisServer::start().await.unwrap();
    assert!(flash_sale(Some(server.url())).contains("a crash: sold 100, exactly"));
}
