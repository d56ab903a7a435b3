use std::io::Write;
use std::process::Command;

use lock_testkit::{PostgresServer, RedisServer};

use crate::{postgres, redis_server};

/// Whether there are images to test with. Without them the test passes loudly, and fails in CI.
pub(crate) fn can_run(test: &str) -> bool {
    let images = ["LOCK_TEST_REDIS_IMAGE", "LOCK_TEST_POSTGRES_IMAGE"];
    if images.iter().all(|name| std::env::var(name).is_ok_and(|image| !image.is_empty())) {
        return true;
    }
    let notice = format!("NOT RUN: {test} needs Docker and {images:?}, which scripts/test.sh sets");
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{notice}");
    // The harness would swallow `eprintln!`.
    std::io::stderr().write_all(format!("\n*** {notice} ***\n").as_bytes()).unwrap();
    false
}

/// The published ports of each container that the process `owner` started.
pub(crate) fn containers_of(owner: u32) -> Vec<String> {
    let filter = format!("name=lock-test-{owner}-");
    let list = ["ps", "--all", "--filter", &filter, "--format", "{{.Ports}}"];
    let output = Command::new("docker").args(list).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn redis_in_docker_survives_faults_and_listens_on_loopback_only() {
    if can_run("Redis in Docker") {
        let server = RedisServer::builder().docker().start().await.unwrap();
        assert_eq!(server.pid(), None);
        let published = format!("{}->{}/tcp", server.address(), server.address().port());
        let containers = containers_of(std::process::id());
        assert!(containers.iter().any(|ports| ports.contains(&published)), "{containers:?}");
        assert!(!containers.iter().any(|ports| ports.contains("0.0.0.0")), "{containers:?}");
        redis_server::assert_survives_faults(&server).await;
    }
}

#[tokio::test]
async fn redis_in_docker_offers_a_socket_and_explains_a_failed_start() {
    if can_run("a Unix socket from Docker") {
        let builder = RedisServer::builder().docker().password("secret").unix_socket();
        let server = builder.clone().start().await.unwrap();
        redis_server::ping(&server.unix_url().unwrap()).await.unwrap();
        let error = builder.config("no-such-setting", 1).start().await.unwrap_err();
        assert!(error.to_string().contains("no-such-setting"), "{error}");
    }
}

#[tokio::test]
async fn postgres_in_docker_recovers_from_a_kill() {
    if can_run("PostgreSQL in Docker") {
        let server = PostgresServer::builder().docker().start().await.unwrap();
        assert_eq!(server.pid(), None);
        postgres::assert_recovers_from_a_kill(&server).await;
    }
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn tls_works_in_docker() {
    if can_run("TLS in Docker") {
        crate::tls::assert_redis_demands_a_certificate(RedisServer::builder().docker()).await;
        crate::tls::assert_postgres_is_trusted(PostgresServer::builder().docker()).await;
    }
}
