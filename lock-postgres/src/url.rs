//! Reads a connection string, with the URL parameters that the driver does not know.

use std::error::Error as _;
use std::path::PathBuf;

use lock_core::BackendError;
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use crate::table::{DEFAULT_NAME, DEFAULT_SCHEMA, LeaseTable};

/// What a connection string says.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) config: Config,
    pub(crate) table: LeaseTable,
    pub(crate) authorities: Option<PathBuf>,
}

impl From<Config> for Target {
    fn from(config: Config) -> Self {
        Self { config, table: LeaseTable::default(), authorities: None }
    }
}

pub(crate) fn parse(text: &str) -> Result<Target, BackendError> {
    let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
    let Some((base, query)) = text.rsplit_once('?').filter(|_| is_url) else {
        return driver_config(text).map(Target::from);
    };
    let (mut schema, mut name) = (DEFAULT_SCHEMA.to_owned(), DEFAULT_NAME.to_owned());
    let (mut authorities, mut kept) = (None, Vec::new());
    for parameter in query.split('&') {
        match parameter.split_once('=') {
            Some(("lock_schema", value)) => schema = decode(value)?,
            Some(("lock_table", value)) => name = decode(value)?,
            Some(("sslrootcert", "system")) => kept.push("sslmode=require"),
            Some(("sslrootcert", value)) => authorities = Some(decode(value)?.into()),
            // `require` verifies both the chain and the name here.
            Some(("sslmode", "verify-ca" | "verify-full")) => kept.push("sslmode=require"),
            _ => kept.push(parameter),
        }
    }
    let config = driver_config(&format!("{base}?{}", kept.join("&")))?;
    Ok(Target { config, table: LeaseTable::new(schema, name)?, authorities })
}

fn decode(value: &str) -> Result<String, BackendError> {
    let decoded = percent_decode_str(value).decode_utf8();
    decoded.map(String::from).map_err(|_| invalid("a parameter is not UTF-8"))
}

/// The driver's other messages quote the text, which may be part of a badly escaped password.
fn driver_config(text: &str) -> Result<Config, BackendError> {
    text.parse().map_err(|error: tokio_postgres::Error| {
        let cause = error.source().map(ToString::to_string).unwrap_or_default();
        invalid(if cause.starts_with("invalid value for option") {
            &cause
        } else if cause.starts_with("unknown option") {
            "it has a special character that is not escaped, or an option other than lock_schema, \
             lock_table, sslrootcert and those of tokio-postgres"
        } else {
            "expected postgres://user:password@host:port/database"
        })
    })
}

fn invalid(problem: &str) -> BackendError {
    BackendError::refused(format!("invalid PostgreSQL URL: {problem}"))
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    #[test]
    fn extra_parameters_are_taken_out_and_the_rest_reach_the_driver() {
        let url = "postgres://u:a?b@h/d?lock_table=a%26b&sslmode=verify-full&sslrootcert=/ca.pem\
                   &application_name=x&lock_schema=s";
        let Target { config, table, authorities } = parse(url).unwrap();
        assert_eq!(table, LeaseTable::new("s", "a&b").unwrap());
        assert_eq!(authorities, Some("/ca.pem".into()));
        assert_eq!(config.get_ssl_mode(), SslMode::Require);
        assert_eq!(config.get_application_name(), Some("x"));
        assert_eq!(config.get_password(), Some(&b"a?b"[..]));
        assert_eq!(parse("postgres://u:a?b@h/d").unwrap().config.get_dbname(), Some("d"));
    }

    #[test]
    fn no_text_panics_or_shows_the_password() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["hunter2", "?", "&", "=", "@", ":", "/", "%", "%ff", " ", "'", "é", "["];
        for _ in 0..5_000 {
            let password: String = (0..6).filter_map(|_| random.choice(pieces)).collect();
            for text in [format!("postgres://u:{password}@h/d"), format!("password={password}")] {
                let shown = format!("{:?}", parse(&text).err());
                assert!(!shown.contains("hunter2"), "{text}: {shown}");
            }
        }
    }
}
