//! Hosted servers and proxies, through stand-ins made of real servers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use lock_core::LockManager;
use lock_redis::RedisBackend;
use lock_testkit::{RedisReplicaPair, RedisServer};

use crate::support::{Admin, TTL, cause, manager, newcomer, with_grace};
use crate::unchecked::{encode, needs, with_info, without};

fn serve(talk: impl Fn(TcpStream) + Copy + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}?restart_grace=0s", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten().take(1000) {
            std::thread::spawn(move || talk(client));
        }
    });
    url
}

/// A stand-in for Envoy: each command goes to the shard of its first key, or of that key's tag.
fn sharding_proxy(shards: [SocketAddr; 2]) -> String {
    serve(move |mut client| {
        let Ok(mut shards) =
            shards.map(TcpStream::connect).into_iter().collect::<Result<Vec<_>, _>>()
        else {
            return;
        };
        let mut requests = redis::Parser::new();
        while let Ok(request) = requests.parse_value(&client) {
            let words: Vec<Vec<u8>> = redis::from_redis_value_ref(&request).unwrap();
            let key = match &words[0][..] {
                b"EVAL" | b"EVALSHA" => &words[3][..],
                b"GET" => &words[1],
                _ => b"",
            };
            let tag = key.split(|byte| b"{}".contains(byte)).nth(1).unwrap_or(key);
            let shard =
                &mut shards[BuildHasherDefault::<DefaultHasher>::new().hash_one(tag) as usize % 2];
            let reply = match &words[0][..] {
                b"SUBSCRIBE" => b"-ERR unsupported command\r\n".to_vec(),
                _ if shard.write_all(&encode(&request, str::to_owned)).is_err() => return,
                _ => match redis::Parser::new().parse_value(&*shard) {
                    Ok(reply) => encode(&reply, str::to_owned),
                    Err(_) => return,
                },
            };
            if client.write_all(&reply).is_err() {
                return;
            }
        }
    })
}

#[tokio::test]
async fn a_proxy_that_routes_scripts_by_their_first_key_needs_a_tagged_prefix() {
    let shards = tokio::try_join!(RedisServer::start(), RedisServer::start()).unwrap();
    let url = sharding_proxy([shards.0.address(), shards.1.address()]);
    needs(&url, &["prefix={locks}:"]).await;
    let lazy = LockManager::new(RedisBackend::builder(&url).connect_lazy().unwrap());
    assert!(cause(lazy.check().await).contains("first key"));

    let locks = manager(&format!("{url}&prefix={{locks}}:")).await;
    let guard = locks.lock_all((0..20).map(|n| n.to_string())).ttl(TTL).acquire().await.unwrap();
    tokio::time::sleep(TTL).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_stand_in_for_twemproxy_that_hangs_up_is_named() {
    let url = serve(|mut client| drop(client.read(&mut [0; 1024])));
    let refusal = RedisBackend::connect(url).await.unwrap_err();
    assert!(refusal.to_string().contains("twemproxy"), "{refusal}");
}

/// A stand-in for ElastiCache Serverless.
#[tokio::test]
async fn a_server_with_a_replica_and_no_wait_needs_min_replicas() {
    let pair = RedisReplicaPair::start().await.unwrap();
    let admin = Admin(pair.primary().connection().await.unwrap());
    admin.run("ACL SETUSER hasty on >hasty ~* &* +@all -wait").await;
    needs(&pair.url().replace("://", "://hasty:hasty@"), &["min_replicas=0"]).await;
}

/// A stand-in for Dragonfly.
#[tokio::test]
async fn a_server_without_a_run_id_is_not_taken_for_new_at_each_connection() {
    let server = RedisServer::start().await.unwrap();
    let url = with_grace(&with_info(server.address(), |line| without(line, &["run_id"])));
    let first = newcomer(&url);
    first.lock("k").run(|_| async {}).await.unwrap();
    for _ in 0..3 {
        tokio::time::sleep(Duration::from_millis(600)).await;
        tokio::try_join!(first.check(), async { newcomer(&url).check().await }).unwrap();
    }
}
