//! Certificates as people have them.

use lock_core::LockManager;
use lock_redis::{RedisBackend, RedisBackendBuilder};
use lock_testkit::RedisServer;
use lock_tls::rustls::crypto::CryptoProvider;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

use crate::child::{self, Child};
use crate::connecting::{exercise, works};
use crate::support::{Admin, eventually};

#[tokio::test]
async fn tls_works_with_a_private_authority_and_a_client_certificate() {
    let server = RedisServer::builder().mutual_tls().start().await.unwrap();
    let (url, pems) = (server.tls_url().unwrap(), server.certificates().unwrap());
    let trusting = || RedisBackend::builder(&url).tls_ca(&*pems.ca);
    let identified = trusting().tls_identity(&*pems.client_certificate, &*pems.client_key);
    exercise(&LockManager::new(identified.connect().await.unwrap())).await;

    let folder = tempfile::tempdir().unwrap();
    let mut with_files = url.clone();
    for (option, pem) in [
        ("tls_ca", &pems.ca),
        ("tls_cert", &pems.client_certificate),
        ("tls_key", &pems.client_key),
    ] {
        std::fs::write(folder.path().join(option), pem).unwrap();
        with_files += &format!("&{option}={}", folder.path().join(option).display());
    }
    works(with_files).await;

    assert!(trusting().connect().await.is_err(), "the server wants a client certificate");
    let untrusted = RedisBackend::connect(&url).await.unwrap_err();
    assert!(
        untrusted.to_string().contains("certificate") && !untrusted.is_transient(),
        "{untrusted}"
    );
}

/// Gives `server` a certificate for `localhost` alone, as `openssl req -x509` makes one.
async fn sign_itself(server: &RedisServer) -> String {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    let (certificate, admin) = (params.self_signed(&key).unwrap().pem(), admin(server).await);
    let path =
        async |setting| admin.ask::<(String, String)>(&format!("CONFIG GET {setting}")).await.1;
    std::fs::write(path("tls-cert-file").await, &certificate).unwrap();
    std::fs::write(path("tls-key-file").await, key.serialize_pem()).unwrap();
    // Any change of a TLS setting has the files read again.
    admin.run("CONFIG SET tls-session-caching no").await;
    certificate
}

async fn admin(server: &RedisServer) -> Admin {
    Admin(server.connection().await.unwrap())
}

fn url(server: &RedisServer, host: &str) -> String {
    format!("rediss://{host}:{}/?restart_grace=0s", server.tls_address().unwrap().port())
}

async fn refusal(builder: RedisBackendBuilder) -> String {
    builder.connect().await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_self_signed_certificate_works_if_it_is_named_or_nothing_is_checked() {
    let server = RedisServer::builder().local().tls().start().await.unwrap();
    let certificate = sign_itself(&server).await;
    let (named, unnamed) = (url(&server, "localhost"), url(&server, "127.0.0.1"));
    RedisBackend::builder(&named).tls_ca(&*certificate).connect().await.unwrap();
    RedisBackend::builder(&unnamed).tls_insecure(true).connect().await.unwrap();
    works(format!("{unnamed}#insecure")).await;
    for end in ["/#insecure", "#insecure", "/2#insecure"] {
        works(format!("rediss://{}{end}", server.tls_address().unwrap())).await;
    }

    let strangers = &*server.certificates().unwrap().ca;
    for builder in [
        RedisBackend::builder(&named),
        RedisBackend::builder(&named).tls_ca(strangers),
        RedisBackend::builder(&unnamed).tls_ca(&*certificate),
    ] {
        let refusal = refusal(builder).await;
        assert!(refusal.contains("tls_ca=PATH") && refusal.contains("#insecure"), "{refusal}");
    }
}

#[tokio::test]
async fn a_cluster_may_announce_an_address_that_its_certificate_lacks() {
    let settings = "--cluster-enabled yes --tls-cluster yes --cluster-announce-ip 127.0.0.1";
    let start = async || {
        let bus = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        RedisServer::builder()
            .local()
            .tls()
            .args(settings.split(' '))
            .config("cluster-port", bus)
            .start()
            .await
    };
    let server = start().await.unwrap();
    let (certificate, admin) = (sign_itself(&server).await, admin(&server).await);
    let slots: Vec<String> = (0..16384).map(|slot: u16| slot.to_string()).collect();
    admin.run(&format!("CLUSTER ADDSLOTS {}", slots.join(" "))).await;
    eventually("the cluster is up", async || {
        admin.ask::<String>("CLUSTER INFO").await.contains(":ok")
    })
    .await;

    let backend = RedisBackend::builder(url(&server, "localhost")).tls_ca(certificate).connect();
    let locks = LockManager::new(backend.await.unwrap());
    assert!(locks.describe().await.unwrap().name.contains("cluster at 127.0.0.1:"));
    exercise(&locks).await;
}

#[tokio::test]
async fn mistakes_are_named() {
    let server = RedisServer::builder().tls().start().await.unwrap();
    let (tls, plain) = (server.tls_address().unwrap(), server.address());
    let builder = |url: String| RedisBackend::builder(url);
    for (builder, cure) in [
        (builder(format!("rediss://{tls}")).tls_ca(""), "no certificate authority in tls_ca"),
        (builder(format!("rediss://{tls}")).tls_identity("", "hunter2"), "tls_key"),
        (builder(format!("redis://{tls}")), "use rediss://"),
        (builder(format!("redis://{plain}/#insecure")), "need a `rediss://` URL"),
        (builder("rediss+sentinel://a/b?sentinel_password=hunter2#insecure".into()), "unclear"),
    ] {
        let refusal = refusal(builder).await;
        assert!(refusal.contains(cure) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[tokio::test]
async fn no_provider_is_installed_for_the_program() {
    if let Some(url) = child::role() {
        works(url).await;
        return assert!(CryptoProvider::get_default().is_none());
    }
    let server = RedisServer::builder().tls().start().await.unwrap();
    Child::spawn(&format!("{}#insecure", server.tls_url().unwrap())).succeeds().await;
}
