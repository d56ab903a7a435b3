//! What a connection string or a config says, with the options that the driver does not know.
//!
//! No error quotes the text, since any of it may be part of a badly escaped password.

mod dialects;
mod syntax;
#[cfg(test)]
mod tests;

use std::error::Error as _;

use lock_core::BackendError;
use lock_sql::server::Settings;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, Host, SslMode, SslNegotiation};

pub(super) use self::dialects::AS_VARIABLES;
use self::syntax::Parts;
use self::syntax::invalid;
use super::encryption::Stated;
use crate::table::{DEFAULT_NAME, DEFAULT_SCHEMA, LeaseTable};

const OWN_OPTIONS: &str =
    "lock_schema, lock_table, create_table, pool_size, restart_grace, failover_grace";

/// What a connection string says.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) config: Config,
    pub(crate) table: LeaseTable,
    pub(crate) encryption: Stated,
    pub(crate) settings: Settings,
    /// Options that outrank the environment's variables of these names.
    pub(crate) variables: Vec<(&'static str, String)>,
}

pub(crate) fn parse(text: &str) -> Result<Target, BackendError> {
    read(text).map(|(target, _)| target)
}

/// Also gives what is left for the driver, spelt so that it has only one reading.
fn read(text: &str) -> Result<(Target, String), BackendError> {
    let mut parts = Parts::of(text)?;
    let variables = dialects::translate(&mut parts)?;
    let settings = Settings::read(|name| parts.take(name));
    let settings = settings.map_err(|problem| parts.mistake(&problem))?;
    let schema = parts.take("lock_schema").unwrap_or_else(|| DEFAULT_SCHEMA.into());
    let name = parts.take("lock_table").unwrap_or_else(|| DEFAULT_NAME.into());
    let encryption = Stated {
        mode: parts.take("sslmode"),
        authorities: parts.take("sslrootcert"),
        channel_binding: parts.take("channel_binding"),
        negotiation: parts.take("sslnegotiation"),
        may_have_said_prefer: false,
    };
    let rest = parts.to_string();
    let config = checked(rest.parse().map_err(|error| of_driver(&error, &parts))?)?;
    let table = LeaseTable::new(schema, name)?;
    Ok((Target { config, table, encryption, settings, variables }, rest))
}

pub(crate) fn from_driver(config: Config) -> Result<Target, BackendError> {
    // A config cannot tell a default from a choice, so only other values count as stated.
    let encryption = Stated {
        mode: match config.get_ssl_mode() {
            SslMode::Prefer => None,
            SslMode::Disable => Some("disable".into()),
            _ => Some("require".into()),
        },
        authorities: None,
        channel_binding: match config.get_channel_binding() {
            ChannelBinding::Prefer => None,
            ChannelBinding::Disable => Some("disable".into()),
            _ => Some("require".into()),
        },
        negotiation: (config.get_ssl_negotiation() == SslNegotiation::Direct)
            .then(|| "direct".into()),
        may_have_said_prefer: true,
    };
    Ok(Target {
        config: checked(config)?,
        table: LeaseTable::default(),
        encryption,
        settings: Settings::default(),
        variables: Vec::new(),
    })
}

/// The config's fields override its `url`, as they do in deadpool.
pub(crate) fn from_pool(mut pool: deadpool_postgres::Config) -> Result<Target, BackendError> {
    use deadpool_postgres::{ChannelBinding, SslMode};

    let (mut target, rest) = read(pool.url.as_deref().unwrap_or_default())?;
    pool.url = Some(rest);
    let config = pool.get_pg_config().map_err(|error| BackendError::refused(error.to_string()))?;
    target.config = checked(config)?;
    if let Some(mode) = pool.ssl_mode {
        target.encryption.mode = Some(match mode {
            SslMode::Disable => "disable".into(),
            SslMode::Prefer => "prefer".into(),
            _ => "require".into(),
        });
    }
    // Deadpool itself drops this field.
    if pool.channel_binding == Some(ChannelBinding::Require) {
        target.encryption.channel_binding = Some("require".into());
    }
    Ok(target)
}

/// Keeps a whole connection string, put where one name belongs, out of DNS and messages.
fn checked(config: Config) -> Result<Config, BackendError> {
    let is_odd = |host: &Host| matches!(host, Host::Tcp(name) if name.contains(['@', '=']));
    if config.get_hosts().iter().any(is_odd) {
        return Err(invalid("a host name contains `@` or `=`; give the login apart from it"));
    }
    if config.get_dbname().is_some_and(|name| name.contains("://")) {
        return Err(invalid("the database name is a URL; give that URL by itself"));
    }
    Ok(config)
}

fn of_driver(error: &tokio_postgres::Error, parts: &Parts) -> BackendError {
    let cause = error.source().map(ToString::to_string).unwrap_or_default();
    // This one message names an option of the driver's own, and quotes nothing.
    parts.mistake(&if cause.starts_with("invalid value for option") {
        cause
    } else if cause.starts_with("unknown option") {
        format!("it has an option other than {OWN_OPTIONS} and those of libpq")
    } else {
        syntax::EXPECTED.into()
    })
}
