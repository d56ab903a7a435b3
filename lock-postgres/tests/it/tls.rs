//! TLS.

use lock_core::LockBackend;
use lock_postgres::PostgresBackend;
use lock_postgres::rustls::pki_types::CertificateDer;
use lock_postgres::rustls::pki_types::pem::PemObject;
use lock_postgres::rustls::{ClientConfig, RootCertStore};
use lock_testkit::PostgresServer;

use crate::setup::*;

#[tokio::test]
async fn every_connection_is_encrypted_and_the_server_is_verified() {
    let secure = PostgresServer::builder().tls().start().await.unwrap();
    let certificates = secure.certificates().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let trusting_file = |url: String| format!("{url}?sslrootcert={}", file.path().display());
    let refusal = async |url: String| {
        let error = PostgresBackend::connect(url).await.unwrap_err();
        assert!(!error.is_transient(), "{error}");
        error.to_string()
    };

    assert!(refusal(trusting_file(secure.url())).await.contains("no certificate authority"));
    assert!(refusal(format!("{}?sslmode=require", secure.url())).await.contains("certificate"));
    std::fs::write(&file, &certificates.ca).unwrap();
    assert!(refusal(trusting_file(server().await.url())).await.contains("does not support TLS"));
    let port = secure.address().port();
    let other_name =
        secure.url().replace(&secure.address().to_string(), &format!("db.test:{port}"));
    let other_name = trusting_file(other_name) + "&hostaddr=127.0.0.1";
    assert!(refusal(other_name).await.contains("not valid for name"));

    let from_url = connect(trusting_file(secure.url()) + "&sslmode=verify-full").await;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(certificates.ca.as_bytes()).unwrap()).unwrap();
    #[allow(deprecated, reason = "the provider that the crate is built with")]
    let provider = lock_postgres::rustls::crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let from_config = PostgresBackend::builder(secure.url()).tls(config).connect().await.unwrap();

    grant(&from_url, &claim("k")).await;
    let waiter = claim("k");
    eventually("it listens", async || enqueue(&from_config, &waiter).await).await;
    assert_eq!(from_url.inspect("k").await.unwrap().waiters.len(), 1);
    let client = secure.database().connection().await.unwrap();
    let encrypted = "pid IN (SELECT pid FROM pg_stat_ssl WHERE ssl)";
    assert!(sessions(&client, encrypted).await >= 3);
    assert_eq!(sessions(&client, &format!("state = 'idle' AND NOT {encrypted}")).await, 0);
}
