//! Options that libpq or an ORM knows and the driver does not.

use lock_core::BackendError;

use super::syntax::{Parts, invalid};

/// Options that libpq also reads from a variable, and that are judged as that variable is.
pub(crate) const AS_VARIABLES: [(&str, &str); 16] = [
    ("gssencmode", "PGGSSENCMODE"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("passfile", "PGPASSFILE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcert", "PGSSLCERT"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslcrl", "PGSSLCRL"),
    ("sslkey", "PGSSLKEY"),
    ("sslsni", "PGSSLSNI"),
    ("fallback_application_name", "PGAPPNAME"),
];

/// These concern an ORM's own pool and tables, or what is never used here. To take `schema` for
/// the locks' would give each service locks of its own.
const WITHOUT_EFFECT: [&str; 13] = [
    "client_encoding",
    "connection_limit",
    "currentSchema",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "max_protocol_version",
    "pgbouncer",
    "pool_timeout",
    "prepared_statement_cache_size",
    "schema",
    "sslcompression",
    "statement_cache_size",
];

const REFUSED: [(&str, &str); 2] = [
    ("sslpassword", "decrypt the key file, or give the builder's `tls` a rustls config"),
    ("replication", "locks need an ordinary connection, so leave it out"),
];

/// Puts the options in the driver's words, and takes out those that stand for variables.
pub(super) fn translate(parts: &mut Parts) -> Result<Vec<(&'static str, String)>, BackendError> {
    for (name, cure) in REFUSED {
        if parts.take(name).is_some() {
            return Err(invalid(&format!("`{name}` is not supported: {cure}")));
        }
    }
    WITHOUT_EFFECT.into_iter().for_each(|name| drop(parts.take(name)));
    let ssl = parts.take("ssl").map(|ssl| match &*ssl {
        "true" | "1" => "require".to_owned(),
        "false" | "0" => "disable".to_owned(),
        _ => ssl,
    });
    // The driver would add each list to the one before, where libpq replaces it.
    let options = [
        ("host", parts.take("host")),
        ("hostaddr", parts.take("hostaddr")),
        ("port", parts.take("port")),
        ("keepalives_retries", parts.take("keepalives_count")),
        ("sslmode", parts.take("sslmode").or(ssl)),
    ];
    for (name, value) in options {
        value.into_iter().filter(|it| !it.is_empty()).for_each(|value| parts.put(name, value));
    }
    Ok(AS_VARIABLES
        .iter()
        .filter_map(|&(name, variable)| Some((variable, parts.take(name)?)))
        .collect())
}
