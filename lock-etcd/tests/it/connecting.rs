//! TLS, logins and wrong addresses.

use std::time::Duration;

use lock_core::{Credentials, LockManager};
use lock_etcd::EtcdBackend;
use lock_testkit::{EtcdCluster, Proxy, eventually};
use tokio::time::sleep;

use crate::setup::{manager, refusal, shared, until_waiting};

async fn passes_a_lock_on(locks: &LockManager) {
    let holder = locks.lock("k").acquire().await.unwrap();
    let waiter = tokio::spawn(locks.lock("k").run(|_| async {}));
    until_waiting(locks, "k", 1).await;
    holder.release().await.unwrap();
    waiter.await.unwrap().unwrap();
}

#[tokio::test]
async fn tls_needs_trust_and_a_client_certificate() {
    let cluster = EtcdCluster::builder().tls().start().await.unwrap();
    let (pem, folder) = (cluster.certificates().unwrap(), tempfile::tempdir().unwrap());
    let option = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        format!("{name}={}", folder.path().join(name).display())
    };
    let trusting = format!("{}?{}", cluster.url(), option("tls_ca", &pem.ca));
    let identity =
        [option("tls_cert", &pem.client_certificate), option("tls_key", &pem.client_key)];
    passes_a_lock_on(&manager(format!("{trusting}&{}", identity.join("&"))).await).await;
    let builder = EtcdBackend::builder(cluster.url()).tls_ca(&*pem.ca);
    builder.tls_identity(&*pem.client_certificate, &*pem.client_key).connect().await.unwrap();

    let untrusted = EtcdBackend::builder(cluster.url()).tls_ca(&*pem.client_certificate);
    let error = untrusted.connect().await.unwrap_err();
    assert!(!error.is_transient() && error.to_string().contains("UnknownIssuer"), "{error}");
    for (url, cause) in [
        (trusting, "client certificate"),
        (cluster.url().replace("etcds", "etcd"), "etcds://"),
        (format!("{}?tls_ca=/no/such/file", cluster.url()), "cannot read `tls_ca`"),
    ] {
        let error = refusal(url).await;
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_lock_outlives_its_token_and_its_password() {
    let cluster = EtcdCluster::builder().setting("auth-token-ttl", 1).setting("bcrypt-cost", 4);
    let cluster = cluster.start().await.unwrap();
    let as_app = |password: &str| cluster.url().replace("://", &format!("://app:{password}@"));
    let early = manager(as_app("hunter2")).await;
    for command in [
        "user add root:root",
        "user grant-role root root",
        "user add app:hunter2",
        "role add locks",
        "role grant-permission locks --prefix readwrite lock:",
        "user grant-role app locks",
        "auth enable",
    ] {
        cluster.run(&command.split(' ').collect::<Vec<_>>()).await.unwrap();
    }
    passes_a_lock_on(&early).await;
    let name = early.describe().await.unwrap().name;
    assert!(name.starts_with("etcd"), "{name}");
    for (url, cause) in [
        (cluster.url(), "requires a login"),
        (as_app("hunter3"), "authentication failed"),
        (as_app("hunter2") + "?prefix=other:", "readwrite on their prefix"),
    ] {
        let error = refusal(url).await;
        assert!(error.contains(cause) && !error.contains("hunter"), "{error}");
    }

    let (password, current) = tokio::sync::watch::channel("hunter2");
    let callback =
        move || std::future::ready(Ok::<_, String>(Credentials::login("app", *current.borrow())));
    let backend =
        EtcdBackend::builder(cluster.url()).credentials(callback).connect().await.unwrap();
    let (locks, ttl) = (LockManager::new(backend), Duration::from_secs(3));
    let holder = locks.lock("held").ttl(ttl).acquire().await.unwrap();
    let change =
        "echo changed | \"$0\" \"$@\" --user root:root user passwd app --interactive=false";
    let (etcdctl, mut shell) = (cluster.etcdctl(), std::process::Command::new("sh"));
    shell.args(["-c", change]).arg(etcdctl.get_program()).args(etcdctl.get_args());
    assert!(shell.output().unwrap().status.success());
    password.send_replace("changed");
    // The token of this runtime, which stays idle, expires meanwhile.
    sleep(ttl).await;
    assert!(holder.is_held());
    passes_a_lock_on(&locks).await;
    sleep(ttl).await;
    holder.release().await.unwrap();
}

#[tokio::test]
async fn members_of_two_clusters_are_refused() {
    let (one, other) = (shared().await, EtcdCluster::start().await.unwrap());
    let url = one.url_via([one.members()[0].address(), other.members()[0].address()]);
    let backend = EtcdBackend::builder(url).connect_lazy().unwrap();
    let error = LockManager::new(backend).lock("k").acquire().await.unwrap_err();
    assert!(error.to_string().contains("different etcd clusters"), "{error}");
}

#[tokio::test]
async fn a_silent_member_is_passed_over_and_a_silent_link_replaced() {
    let cluster = shared().await;
    let [dead, live] = [(); 2].map(|()| Proxy::start(cluster.members()[0].address()).unwrap());
    dead.go_silent();
    let locks =
        manager(cluster.url_via([dead.address(), live.address()]) + "?prefix=silent:").await;
    passes_a_lock_on(&locks).await;
    live.go_silent();
    assert!(locks.check().await.is_err());
    live.heal();
    passes_a_lock_on(&locks).await;

    live.cut();
    dead.cut();
    drop(locks);
    let closed = async || live.stats().connections_open + dead.stats().connections_open == 0;
    eventually("a dropped manager leaves no connection", closed).await;
}
