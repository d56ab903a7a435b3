//! What a server does not show is refused, until the user vouches for it.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};

use lock_redis::RedisBackend;
use lock_testkit::{RedisReplicaPair, RedisServer};
use redis::Value;

use crate::support::{Admin, cause, manager, newcomer};

/// A stand-in for a hosted or compatible server: a real one, with each line of INFO rewritten.
pub(crate) fn with_info(server: SocketAddr, rewrite: fn(&str) -> String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}?restart_grace=0s", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().take(1000) {
            let Ok(upstream) = TcpStream::connect(server) else { return };
            let (mut requests, mut to) =
                (client.try_clone().unwrap(), upstream.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut requests, &mut to));
            std::thread::spawn(move || {
                let mut parser = redis::Parser::new();
                while let Ok(reply) = parser.parse_value(&upstream)
                    && client.write_all(&encode(&reply, rewrite)).is_ok()
                {}
            });
        }
    });
    url
}

pub(crate) fn encode(reply: &Value, rewrite: fn(&str) -> String) -> Vec<u8> {
    let bulk = |bytes: &[u8]| [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat();
    match reply {
        Value::BulkString(info) if info.starts_with(b"# Server") => {
            let lines: Vec<String> = String::from_utf8_lossy(info).lines().map(rewrite).collect();
            bulk(lines.join("\r\n").as_bytes())
        }
        Value::BulkString(bytes) => bulk(bytes),
        Value::Array(items) => {
            let items = items.iter().map(|item| encode(item, rewrite));
            [format!("*{}\r\n", items.len()).into_bytes()]
                .into_iter()
                .chain(items)
                .flatten()
                .collect()
        }
        Value::Int(number) => format!(":{number}\r\n").into(),
        Value::Nil => b"$-1\r\n".into(),
        Value::ServerError(error) => format!("-{} refused\r\n", error.code()).into(),
        _ => b"+OK\r\n".into(),
    }
}

pub(crate) fn without(line: &str, starts: &[&str]) -> String {
    if starts.iter().any(|start| line.starts_with(start)) { String::new() } else { line.to_owned() }
}

/// Requires that `url` is refused, eagerly and lazily, until it has the `settings` that are named.
pub(crate) async fn needs(url: &str, settings: &[&str]) {
    let eager = RedisBackend::connect(url).await.unwrap_err();
    let lazy = cause(newcomer(url).lock("k").acquire().await);
    for name in settings.iter().filter_map(|setting| setting.split('=').next()) {
        assert!(eager.to_string().contains(name) && !eager.is_transient(), "{eager}");
        assert!(lazy.contains(name), "{lazy}");
    }
    let vouched = manager(&format!("{url}&{}", settings.join("&"))).await;
    vouched.lock("k").run(|_| async {}).await.unwrap();
}

#[tokio::test]
async fn a_server_that_forbids_info_needs_both_settings() {
    let server = RedisServer::start().await.unwrap();
    let admin = Admin(server.connection().await.unwrap());
    admin.run("ACL SETUSER blind on >blind ~* &* +@all -info").await;
    let url = server.url().replace("://", "://blind:blind@");
    needs(&url, &["allow_eviction=true", "min_replicas=0"]).await;
}

#[tokio::test]
async fn a_server_whose_info_is_trimmed_needs_the_setting_for_what_is_missing() {
    let evicting = RedisServer::builder().config("maxmemory-policy", "volatile-lru");
    let server = evicting.start().await.unwrap();
    let no_limit = with_info(server.address(), |line| without(line, &["maxmemory:"]));
    needs(&no_limit, &["allow_eviction=true"]).await;
    let no_policy = with_info(server.address(), |line| without(line, &["maxmemory"]));
    needs(&no_policy, &["allow_eviction=true"]).await;
    let no_replicas = with_info(server.address(), |line| without(line, &["role", "connected_sl"]));
    needs(&no_replicas, &["min_replicas=0"]).await;
}

#[tokio::test]
async fn an_old_version_is_refused_by_number() {
    let server = RedisServer::start().await.unwrap();
    let old = |line: &str| match line.starts_with("redis_version") {
        true => "redis_version:6.0.14".to_owned(),
        false => line.to_owned(),
    };
    let refusal = RedisBackend::connect(with_info(server.address(), old)).await.unwrap_err();
    assert!(refusal.to_string().contains("6.0.14, and locks need 6.2"), "{refusal}");
}

#[tokio::test]
async fn a_replica_whose_line_has_no_state_is_waited_for() {
    let pair = RedisReplicaPair::start().await.unwrap();
    let stateless = with_info(pair.primary().address(), |line| line.replace("state=online,", ""));
    let locks = manager(&stateless).await;
    pair.replica().freeze().unwrap();
    assert!(cause(locks.lock("k").try_acquire().await).contains("replicas"));
}
