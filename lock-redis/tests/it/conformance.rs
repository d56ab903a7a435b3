//! The conformance suite on each kind of deployment. The cases of one share its servers.

use lock_core::backend::Capabilities;
use lock_redis::RedisBackend;
use lock_testkit::conformance::Fixture;

macro_rules! deployment {
    ($name:ident, $servers:ty, $start:expr) => {
        mod $name {
            static SERVERS: tokio::sync::OnceCell<$servers> = tokio::sync::OnceCell::const_new();
            lock_testkit::conformance!(super::clients_of(
                SERVERS.get_or_try_init(|| $start).await.unwrap().url()
            ));
        }
    };
}

fn clients_of(url: String) -> Fixture {
    Fixture::connecting(move || {
        let connecting = RedisBackend::connect(url.clone());
        async { connecting.await.unwrap() }
    })
    .offering(Capabilities::FULL)
    .waking_waiters(true)
}

deployment!(standalone, lock_testkit::RedisServer, lock_testkit::RedisServer::start());

#[cfg(feature = "sentinel")]
deployment!(
    sentinel,
    lock_testkit::RedisSentinel,
    lock_testkit::RedisSentinel::builder()
        .failure_timeout(std::time::Duration::from_secs(20))
        .start()
);

deployment!(
    cluster,
    lock_testkit::RedisCluster,
    lock_testkit::RedisCluster::builder()
        .replicas(1)
        .failure_timeout(std::time::Duration::from_secs(20))
        .start()
);
