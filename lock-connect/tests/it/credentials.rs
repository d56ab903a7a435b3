//! Passwords that change while locks are held.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_connect::lock_redis::redis;
use lock_connect::{Backend, Builder};
use lock_core::{BackendError, Credentials, LockManager};
use lock_testkit::{PostgresServer, Proxy, RedisServer};

const TTL: Duration = Duration::from_secs(3);

/// A token service, which is down while it has no password.
#[derive(Clone, Default)]
struct Vault(Arc<Mutex<Option<&'static str>>>);

impl Vault {
    fn set(&self, password: Option<&'static str>) {
        *self.0.lock().unwrap() = password;
    }

    async fn connect(&self, url: &str) -> Result<Backend, BackendError> {
        let vault = self.clone();
        let callback = move || {
            let password = vault.0.lock().unwrap().ok_or("the vault is down");
            async move { password.map(|password| Credentials::login("app", password)) }
        };
        match Builder::new(url)? {
            Builder::Redis(redis) => Builder::Redis(redis.credentials(callback).into()),
            Builder::Postgres(postgres) => Builder::Postgres(postgres.credentials(callback).into()),
            other => other,
        }
        .connect()
        .await
    }
}

/// `url` leads through `proxy`, and `rotate` gives the user `app` a new password.
async fn outlives_its_password(url: &str, proxy: &Proxy, rotate: impl AsyncFn(&str)) {
    let vault = Vault::default();
    let error = vault.connect(url).await.err().unwrap();
    assert!(error.to_string().contains("callback failed: the vault is down"), "{error}");
    rotate("first").await;
    vault.set(Some("hunter2"));
    let error = vault.connect(url).await.err().unwrap();
    assert!(!error.is_transient() && !format!("{error:?}").contains("hunter2"), "{error}");

    vault.set(Some("first"));
    let locks = LockManager::new(vault.connect(url).await.unwrap());
    let guard = locks.lock("k").ttl(TTL).acquire().await.unwrap();
    rotate("second").await;
    for password in [Some("second"), None] {
        vault.set(password);
        proxy.cut();
        tokio::time::sleep(TTL).await;
        assert!(guard.is_held());
    }
    guard.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redis_lock_outlives_its_password() {
    let server = RedisServer::builder().password("other").start().await.unwrap();
    let proxy = Proxy::start(server.address()).unwrap();
    let rotate = async |password: &str| {
        let rules = format!("SETUSER app on resetpass >{password} ~* &* +@all");
        let mut admin = server.connection().await.unwrap();
        let rules: Vec<_> = rules.split(' ').collect();
        redis::cmd("ACL").arg(rules).exec_async(&mut admin).await.unwrap();
    };
    outlives_its_password(&format!("redis://{}?restart_grace=0s", proxy.address()), &proxy, rotate)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_postgres_lock_outlives_its_password() {
    let server = PostgresServer::start().await.unwrap();
    let (proxy, admin) =
        (Proxy::start(server.address()).unwrap(), server.database().connection().await.unwrap());
    admin.batch_execute("CREATE ROLE app LOGIN SUPERUSER").await.unwrap();
    let rotate = async |password: &str| {
        admin.batch_execute(&format!("ALTER ROLE app PASSWORD '{password}'")).await.unwrap();
    };
    let url = format!("postgres://{}/postgres?restart_grace=0s", proxy.address());
    outlives_its_password(&url, &proxy, rotate).await;
}
