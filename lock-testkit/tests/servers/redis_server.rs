use std::time::Duration;

use lock_testkit::RedisServer;
use redis::AsyncTypedCommands;

pub(crate) async fn assert_survives_faults(server: &RedisServer) {
    let mut connection = server.connection().await.unwrap();
    connection.set("key", "value").await.unwrap();
    redis::cmd("SAVE").exec_async(&mut connection).await.unwrap();

    server.freeze().unwrap();
    server.freeze().unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(100), connection.ping()).await.is_err());
    server.thaw().unwrap();
    assert!(connection.exists("key").await.unwrap());

    server.freeze().unwrap();
    server.kill().unwrap();
    server.kill().unwrap();
    assert!(connection.ping().await.is_err());
    assert!(server.freeze().is_err());

    let url = server.url();
    server.restart().await.unwrap();
    assert_eq!(server.url(), url);
    assert!(!server.connection().await.unwrap().exists("key").await.unwrap());
}

pub(crate) async fn ping(url: &str) -> redis::RedisResult<String> {
    redis::Client::open(url)?
        .get_connection()
        .and_then(|mut link| redis::cmd("PING").query(&mut link))
}

#[tokio::test]
async fn freezes_dies_and_restarts_empty() {
    let server = RedisServer::start().await.unwrap();
    assert_eq!(server.url(), format!("redis://{}?restart_grace=0s", server.address()));
    assert_survives_faults(&server).await;
}

#[tokio::test]
async fn a_restart_from_a_snapshot_forgets_only_later_writes() {
    let server = RedisServer::builder().local().start().await.unwrap();
    let mut writes = redis::pipe();
    writes.set("early", 1).cmd("SAVE").set("late", 1);
    writes.exec_async(&mut server.connection().await.unwrap()).await.unwrap();
    server.restart_from_snapshot().await.unwrap();
    assert_eq!(server.connection().await.unwrap().keys("*").await.unwrap(), ["early"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn parallel_servers_each_answer_on_their_own_port() {
    let starts: tokio::task::JoinSet<_> = (0..16).map(|_| RedisServer::start()).collect();
    for server in starts.join_all().await {
        let server = server.unwrap();
        let mut connection = server.connection().await.unwrap();
        let info: redis::InfoDict = redis::cmd("INFO").query_async(&mut connection).await.unwrap();
        assert_eq!(info.get("process_id"), server.pid());
    }
}

#[tokio::test]
async fn any_password_works_over_tcp_and_the_unix_socket_and_stays_out_of_debug() {
    let builder = RedisServer::builder().password("s3cret @:/#'\"$é").unix_socket();
    assert!(!format!("{builder:?}").contains("s3cret"));
    let server = builder.start().await.unwrap();
    ping(&server.url()).await.unwrap();
    ping(&server.unix_url().unwrap()).await.unwrap();
    assert!(ping(&format!("redis://{}", server.address())).await.is_err());
    assert!(!format!("{server:?}").contains("s3cret"));
}

#[tokio::test]
async fn starts_with_commands_taken_away() {
    let builder = RedisServer::builder().args(["--rename-command", "INFO", ""]);
    let server = builder.start().await.unwrap();
    let mut connection = server.connection().await.unwrap();
    let error = redis::cmd("INFO").exec_async(&mut connection).await.unwrap_err();
    assert!(error.to_string().contains("unknown command"), "{error}");
}

#[tokio::test]
async fn a_failed_start_names_the_cause() {
    let error = RedisServer::builder().config("no-such-setting", 1).start().await.unwrap_err();
    assert!(error.to_string().contains("no-such-setting"), "{error}");
    let error = RedisServer::builder().binary("no-such-binary").start().await.unwrap_err();
    assert!(error.to_string().contains("no-such-binary"), "{error}");
}

#[tokio::test]
async fn another_server_on_the_port_is_not_taken_for_ours() {
    let other = RedisServer::start().await.unwrap();
    let builder = RedisServer::builder().local().config("port", other.address().port());
    assert_eq!(builder.start().await.unwrap_err().kind(), std::io::ErrorKind::AddrInUse);
}
