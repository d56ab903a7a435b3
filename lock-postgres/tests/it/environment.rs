//! libpq's environment variables and files, each tried in a process of its own.

use std::path::Path;
use std::process::Command;

use lock_postgres::{PostgresBackend, PostgresBackendBuilder, deadpool_postgres};
use lock_testkit::PostgresServer;

use crate::setup::*;

const CHILD_URL: &str = "LOCK_TEST_CHILD_URL";
const CLEAR: &str = "connected in clear";
const ENCRYPTED: &str = "connected by TLS";
const UNTRUSTED: &str = "invalid peer certificate";

/// Prints a line for each way to give the address: its refusal, or what the server saw.
async fn report(url: String) {
    let (admin, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let named = |way| {
        let name = format!("{way}{}", std::process::id());
        format!("{url}{}application_name={name}", if url.contains('?') { '&' } else { '?' })
    };
    let pool = deadpool_postgres::Config { url: Some(named("pool")), ..Default::default() };
    let driver: tokio_postgres::Config = named("driver").parse().unwrap();
    let builders: [(_, PostgresBackendBuilder); 3] = [
        ("url", PostgresBackend::builder(named("url"))),
        ("pool", pool.into()),
        ("driver", driver.into()),
    ];
    let seen = "SELECT coalesce('by ' || version, 'in clear')
        FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = $1";
    for (way, builder) in builders {
        match builder.connect().await {
            Ok(_backend) => {
                let name = format!("{way}{}", std::process::id());
                let how: String = admin.query(seen, &[&name]).await.unwrap()[0].get(0);
                println!("outcome of {way}: connected {how}");
            }
            Err(error) => println!("outcome of {way}: {error}"),
        }
    }
}

fn expect(outcome: &str, url: &str, home: &Path, variables: &[(&str, &str)]) {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "environment::what_makes_libpq_stricter_counts", "--nocapture"]);
    child.env_clear().env(CHILD_URL, url).env("HOME", home).envs(variables.iter().copied());
    let output = child.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let agree = text.lines().filter(|line| line.contains("outcome of") && line.contains(outcome));
    assert_eq!(agree.count(), 3, "{variables:?} should give {outcome:?}: {output:?}");
}

#[tokio::test]
async fn what_makes_libpq_stricter_counts() {
    if let Ok(url) = std::env::var(CHILD_URL) {
        return report(url).await;
    }
    let start = || PostgresServer::builder().setting("fsync", "off").tls();
    let (server, old) = tokio::join!(
        start().start(),
        start().setting("ssl_max_protocol_version", "TLSv1.2").start()
    );
    let (server, old) = (server.unwrap(), old.unwrap());
    let (secure, clear) = (&server.url(), &database().await.url());
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let [right, wrong] = [("right", &server), ("wrong", &old)].map(|(name, server)| {
        std::fs::write(home.join(name), &server.certificates().unwrap().ca).unwrap();
        home.join(name).display().to_string()
    });

    expect(ENCRYPTED, secure, home, &[]);
    expect(UNTRUSTED, secure, home, &[("PGSSLMODE", "verify-full"), ("SSL_CERT_FILE", &wrong)]);
    expect(ENCRYPTED, secure, home, &[("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", &right)]);
    expect(UNTRUSTED, secure, home, &[("PGSSLROOTCERT", &wrong)]);
    expect(CLEAR, clear, home, &[("PGSSLROOTCERT", &right)]);
    for demand in [("PGSSLMODE", "require"), ("PGREQUIRESSL", "1")] {
        expect("does not support TLS", clear, home, &[demand, ("PGSSLROOTCERT", &right)]);
    }
    expect(CLEAR, &format!("{secure}?sslmode=disable"), home, &[("PGSSLMODE", "require")]);
    expect("channel binding", secure, home, &[("PGCHANNELBINDING", "require")]);
    expect("by TLSv1.2", &old.url(), home, &[]);
    expect("ProtocolVersion", &old.url(), home, &[("PGSSLMINPROTOCOLVERSION", "TLSv1.3")]);
    expect("by TLSv1.2", secure, home, &[("PGSSLMAXPROTOCOLVERSION", "TLSv1.2")]);
    for (name, value) in [
        ("PGSSLCRL", "revoked.pem"),
        ("PGREQUIREAUTH", "scram-sha-256"),
        ("PGGSSENCMODE", "require"),
        ("PGSERVICE", "shop"),
    ] {
        expect(name, secure, home, &[(name, value)]);
    }

    let folder = home.join(".postgresql");
    std::fs::create_dir(&folder).unwrap();
    std::fs::copy(&wrong, folder.join("root.crt")).unwrap();
    expect(UNTRUSTED, secure, home, &[]);
    expect(UNTRUSTED, secure, home, &[("PGSSLMODE", "require"), ("SSL_CERT_FILE", &right)]);
    std::fs::copy(&right, folder.join("root.crt")).unwrap();
    expect(ENCRYPTED, secure, home, &[("PGSSLMODE", "verify-ca")]);
    std::fs::write(folder.join("root.crl"), "").unwrap();
    expect("root.crl", secure, home, &[]);
}

#[tokio::test]
async fn variables_and_the_password_file_fill_in_what_the_address_leaves_out() {
    use std::os::unix::fs::PermissionsExt;

    if let Ok(url) = std::env::var(CHILD_URL) {
        let outcome = PostgresBackend::connect(url).await;
        return println!(
            "outcome: {}",
            outcome.map_or_else(|it| it.to_string(), |_| "connected".into())
        );
    }
    let (config, home): (tokio_postgres::Config, _) =
        (database().await.url().parse().unwrap(), tempfile::tempdir().unwrap());
    let (port, name) = (config.get_ports()[0].to_string(), config.get_dbname().unwrap());
    let password = str::from_utf8(config.get_password().unwrap()).unwrap();
    let expect = |outcome: &str, url: &str, more: &[(&str, &str)]| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["variables_and_the_password_file", "--nocapture"]).env_clear();
        child.env(CHILD_URL, url).env("HOME", home.path());
        child.envs([
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &port),
            ("PGUSER", "postgres"),
            ("PGDATABASE", name),
        ]);
        let text =
            String::from_utf8(child.envs(more.iter().copied()).output().unwrap().stdout).unwrap();
        assert!(text.contains(outcome), "{url} {more:?}: {text}");
    };
    expect("connected", "postgres://", &[("PGPASSWORD", password)]);
    expect("connected", &format!("password={password}"), &[("PGPASSWORD", "wrong")]);
    expect("\"other\" does not exist", "postgres://127.0.0.1/other", &[("PGPASSWORD", password)]);
    expect("PGPORT must be", "postgres://", &[("PGPORT", "many")]);

    let file = home.path().join(".pgpass");
    std::fs::write(&file, format!("127.0.0.1:{port}:*:postgres:{password}\n")).unwrap();
    for (mode, outcome) in [(0o644, "password missing"), (0o600, "connected")] {
        std::fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
        expect(outcome, "postgres://", &[]);
    }
}
