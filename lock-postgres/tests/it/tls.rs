//! TLS.

use lock_core::LockBackend;
use lock_postgres::rustls::pki_types::CertificateDer;
use lock_postgres::rustls::pki_types::pem::PemObject;
use lock_postgres::rustls::{ClientConfig, RootCertStore};
use lock_postgres::{PostgresBackend, PostgresBackendBuilder, deadpool_postgres};
use lock_testkit::PostgresServer;
use tokio_postgres::config::SslMode;
use x509_cert::der::{Any, Decode, DecodePem, Encode, EncodePem};
use x509_cert::{Certificate, Version};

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
    assert!(refusal(other_name.clone()).await.contains("not valid for name"));
    connect(other_name + "&sslmode=verify-ca").await;
    connect(secure.url() + "?sslmode=no-verify").await;
    assert!(
        refusal(server().await.url() + "?sslmode=no-verify").await.contains("does not support TLS")
    );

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
    let client = secure.database().connection().await.unwrap();
    eventually("it listens", async || {
        crate::wake_ups::is_listening(&from_config, &waiter, &client).await
    })
    .await;
    assert_eq!(from_url.inspect("k").await.unwrap().waiters.len(), 1);
    let encrypted = "pid IN (SELECT pid FROM pg_stat_ssl WHERE ssl)";
    assert!(sessions(&client, encrypted).await >= 3);
    assert_eq!(sessions(&client, &format!("state = 'idle' AND NOT {encrypted}")).await, 0);
}

/// Whether the server sees the connections of this backend, in a database of its own, as encrypted.
async fn is_encrypted(
    server: &PostgresServer,
    builder: impl FnOnce(tokio_postgres::Config, String) -> PostgresBackendBuilder,
) -> bool {
    let database = server.create_database().await.unwrap();
    let backend = connect_with(builder(database.url().parse().unwrap(), database.url())).await;
    grant(&backend, &claim("k")).await;
    let client = database.connection().await.unwrap();
    assert!(sessions(&client, "true").await > 0);
    sessions(&client, "pid IN (SELECT pid FROM pg_stat_ssl WHERE NOT ssl)").await == 0
}

fn keywords(config: &tokio_postgres::Config, place: &str) -> PostgresBackendBuilder {
    let password = str::from_utf8(config.get_password().unwrap()).unwrap();
    let (port, name) = (config.get_ports()[0], config.get_dbname().unwrap());
    let login = format!("port={port} dbname={name} user=postgres password={password}");
    PostgresBackend::builder(format!("{login} {place}"))
}

#[tokio::test]
async fn by_default_every_kind_of_address_encrypts_if_the_server_can() {
    let secure = PostgresServer::builder().setting("fsync", "off").tls().start().await.unwrap();
    let builders: [fn(_, String) -> _; 6] = [
        |_, url| PostgresBackend::builder(url),
        |_, url| PostgresBackend::builder(url + "?sslmode=prefer"),
        |config, _| keywords(&config, "host=127.0.0.1"),
        |config, _| keywords(&config, "hostaddr=127.0.0.1"),
        |config, _| config.into(),
        |_, url| deadpool_postgres::Config { url: Some(url), ..Default::default() }.into(),
    ];
    for (n, builder) in builders.into_iter().enumerate() {
        assert!(is_encrypted(&secure, builder).await, "{n}");
        assert!(!is_encrypted(server().await, builder).await, "{n}");
    }

    let disabled: [fn(tokio_postgres::Config, String) -> _; 3] = [
        |_, url| PostgresBackend::builder(url + "?sslmode=disable"),
        |mut config, _| config.ssl_mode(SslMode::Disable).clone().into(),
        |_, url| {
            let (url, ssl_mode) = (Some(url), Some(deadpool_postgres::SslMode::Disable));
            deadpool_postgres::Config { url, ssl_mode, ..Default::default() }.into()
        },
    ];
    for builder in disabled {
        assert!(!is_encrypted(&secure, builder).await);
    }
}

#[tokio::test]
async fn a_unix_socket_needs_no_tls_whatever_the_mode() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    let path = folder.path().display();
    let local = PostgresServer::builder().local().setting("unix_socket_directories", &path);
    let local = local.start().await.unwrap();
    let trust = "DO $$ BEGIN EXECUTE format('COPY (VALUES (%L), (%L)) TO %L',
        'local all all trust', 'host all all all password', current_setting('hba_file')); END $$";
    local.database().connection().await.unwrap().batch_execute(trust).await.unwrap();
    local.restart().await.unwrap();
    let place = format!("host={path} sslmode=verify-full");
    assert!(!is_encrypted(&local, |config, _| keywords(&config, &place)).await);
}

/// `openssl x509 -req` long made these, and rustls does not read them.
#[tokio::test]
async fn the_default_accepts_a_version_1_certificate() {
    let secure = PostgresServer::builder().tls().start().await.unwrap();
    let pem = &secure.certificates().unwrap().server_certificate;
    let fields = |sequence: &[u8]| Vec::<Any>::from_der(sequence).unwrap();
    let mut parts = fields(&Certificate::from_pem(pem).unwrap().to_der().unwrap());
    // The first field of the signed part is the version, and the last has the extensions.
    let signed = fields(&parts[0].to_der().unwrap());
    parts[0] = Any::encode_from(&signed[1..signed.len() - 1].to_vec()).unwrap();
    let certificate = Certificate::from_der(&parts.to_der().unwrap()).unwrap();
    assert_eq!(certificate.tbs_certificate().version(), Version::V1);
    let pem = certificate.to_pem(Default::default()).unwrap();
    upload(&secure, "server.crt", &pem).await;
    secure.restart().await.unwrap();
    assert!(is_encrypted(&secure, |_, url| PostgresBackend::builder(url)).await);
}

#[tokio::test]
async fn a_pool_config_that_requires_channel_binding_gets_it() {
    let (url, required) = (database().await.url(), deadpool_postgres::ChannelBinding::Require);
    let (url, channel_binding) = (Some(url), Some(required));
    let pool = deadpool_postgres::Config { url, channel_binding, ..Default::default() };
    let error = PostgresBackendBuilder::from(pool).connect().await.unwrap_err();
    assert!(error.to_string().contains("channel binding"), "{error}");
}

/// Replaces a file in the server's data folder.
async fn upload(server: &PostgresServer, name: &str, text: &str) {
    let admin = server.database().connection().await.unwrap();
    let made = admin.query_one("SELECT lo_from_bytea(0, $1)", &[&text.as_bytes()]).await.unwrap();
    admin.execute("SELECT lo_export($1, $2)", &[&made.get::<_, u32>(0), &name]).await.unwrap();
}

/// What `openssl req -x509` makes is an authority's certificate, which the server presents itself.
#[tokio::test]
async fn a_self_signed_server_is_trusted_by_name_and_may_ask_for_a_client_certificate() {
    let secure = PostgresServer::builder().setting("fsync", "off").tls().start().await.unwrap();
    let (others, folder) = (secure.certificates().unwrap(), tempfile::tempdir().unwrap());
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        format!("&{name}={}", folder.path().join(name).display())
    };
    let mut own = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    own.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let key = rcgen::KeyPair::from_pem(&others.server_key).unwrap();
    let own = own.self_signed(&key).unwrap().pem();
    let rules =
        "hostnossl all all all password\nhostssl all all all password clientcert=verify-ca\n";
    for (name, text) in [("server.crt", &*own), ("clients.crt", &others.ca), ("pg_hba.conf", rules)]
    {
        upload(&secure, name, text).await;
    }
    let admin = secure.database().connection().await.unwrap();
    admin.batch_execute("ALTER SYSTEM SET ssl_ca_file = 'clients.crt'").await.unwrap();
    secure.restart().await.unwrap();

    let identity =
        file("sslcert", &others.client_certificate) + &file("sslkey", &others.client_key);
    let outcome = async |mode: &str, authority: &str, identity: &str| {
        let url =
            format!("{}?sslmode={mode}{}{identity}", secure.url(), file("sslrootcert", authority));
        PostgresBackend::connect(url)
            .await
            .map_or_else(|error| error.to_string(), |_| "connected".into())
    };
    assert_eq!(outcome("verify-full", &own, &identity).await, "connected");
    assert!(outcome("verify-full", &own, "").await.contains("client certificate"));
    assert!(outcome("verify-ca", &others.ca, &identity).await.contains("invalid peer certificate"));
}
