//! Redis URLs, with several hosts and this crate's options. Errors never repeat the URL.

use std::fmt::Display;

use lock_core::BackendError;
use percent_encoding::percent_decode_str;
use redis::IntoConnectionInfo;

use super::target::{Kind, Target};
use super::tls::TlsOptions;
use crate::failure::needs_feature;
use crate::safety::Safety;

const SCHEMES: &str =
    "it must start with redis://, rediss://, redis+cluster://, redis+sentinel:// or unix://";

const OPTIONS: &str = "prefix, restart_grace, failover_grace, min_replicas, allow_eviction, tls_ca, tls_cert, \
                       tls_key, sentinel_username, sentinel_password and protocol, and a final #insecure";

const CURE: &str = "in a password, a name or an option's value, percent-encode any of `@ / ? # & = +` (`@` is %40)";

const PASSWORD_OPTIONS: [&str; 2] = ["pass", "sentinel_password"];

fn invalid(why: impl Display) -> BackendError {
    BackendError::refused(format!("invalid Redis URL: {why}"))
}

/// Whether the text can also be read so that a password covers what would be taken for a name.
fn is_ambiguous(login: &str, hosts: &str, path: &str, query: &str, unix: bool) -> bool {
    let has_colon = [login, hosts, path].iter().any(|part| part.contains(':'));
    // A login's password starts at a colon, and may run to any later `@`. Some tools also take a
    // login without a colon for a password, but a socket's path may have an `@` of its own.
    let login_may_go_on =
        (path.contains('@') && (has_colon || !unix)) || (query.contains('@') && has_colon);
    let has_stray_option = hosts.contains('=') || path.contains('=') || has_password(login);
    login_may_go_on || has_stray_option || login.contains('#') || hosts.contains(['#', '%'])
}

/// Whether a wrong separator has left a password option inside `text`.
fn has_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.contains("password=") || text.contains("pass=")
}

/// Whether a password among the options may have lost its end, or run into the option before it.
fn has_broken_password(query: &str) -> bool {
    let options: Vec<_> =
        query.split('&').map(|option| option.split_once('=').unwrap_or((option, ""))).collect();
    options.iter().enumerate().any(|(n, &(name, value))| {
        if PASSWORD_OPTIONS.contains(&name) {
            // The redis crate, which reads `pass`, ends it at a `#`.
            let is_cut = name == "pass" && value.contains('#');
            is_cut || options.get(n + 1).is_some_and(|(_, next)| next.is_empty())
        } else {
            has_password(value)
        }
    })
}

pub(super) fn parse(url: &str) -> Result<Target, BackendError> {
    let (scheme, rest) = url.trim().split_once("://").ok_or_else(|| invalid(SCHEMES))?;
    let (rest, insecure) =
        rest.strip_suffix("#insecure").map_or((rest, false), |rest| (rest, true));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = location.split_at(location.find('/').unwrap_or(location.len()));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let scheme = scheme.to_ascii_lowercase();
    let (transport, deployment) = scheme.split_once('+').unwrap_or((&scheme, ""));
    let unix = transport == "unix" || deployment == "unix";
    match transport {
        "redis" | "valkey" | "unix" => {}
        "rediss" | "valkeys" if cfg!(feature = "tls") => {}
        "rediss" | "valkeys" => return Err(needs_feature("TLS", "tls")),
        _ => return Err(invalid(SCHEMES)),
    }

    if is_ambiguous(login, hosts, path, query, unix)
        || has_broken_password(query)
        || (insecure && has_password(query.rsplit('&').next().unwrap_or_default()))
    {
        return Err(invalid(format_args!("it is unclear where a password begins or ends; {CURE}")));
    }

    let (mut kind, database, default_port) = match deployment {
        "" | "unix" if hosts.contains(',') => {
            return Err(invalid("several hosts need redis+cluster:// or redis+sentinel://"));
        }
        "" | "unix" | "cluster" => (Kind::Seeds, path, ""),
        "sentinel" => {
            let named = path.trim_start_matches('/');
            let (name, database) = named.split_at(named.find('/').unwrap_or(named.len()));
            if name.is_empty() {
                return Err(invalid(
                    "name the primary after the sentinels, as in redis+sentinel://a,b,c/NAME",
                ));
            }
            (
                Kind::Sentinel {
                    name: percent_decode_str(name).decode_utf8_lossy().into(),
                    username: None,
                    password: None,
                },
                database,
                ":26379",
            )
        }
        _ => return Err(invalid(SCHEMES)),
    };

    let (mut safety, mut tls) =
        (Safety::default(), TlsOptions { insecure, ..TlsOptions::default() });
    let (mut prefix, mut follows_password) = (None, false);
    for (name, value) in ::url::form_urlencoded::parse(query.as_bytes()) {
        follows_password |= PASSWORD_OPTIONS.contains(&&*name);
        // `why` may quote the value, which may be the rest of a password with an `&` in it.
        let bad = |why: &dyn Display| match follows_password {
            true => invalid(format_args!("the value of `{name}` cannot be used; {CURE}")),
            false => invalid(format_args!("`{name}`: {why}")),
        };
        let read = || {
            std::fs::read(&*value)
                .map(Some)
                .map_err(|error| bad(&format_args!("{value:?}: {error}")))
        };
        match (&*name, &mut kind) {
            ("prefix", _) => prefix = Some(value.into_owned()),
            ("restart_grace", _) => {
                safety.restart_grace = humantime::parse_duration(&value).map_err(|why| bad(&why))?
            }
            ("failover_grace", _) => {
                let grace = humantime::parse_duration(&value).map_err(|why| bad(&why))?;
                safety.failover_grace = Some(grace);
            }
            ("min_replicas", _) => {
                safety.min_replicas = Some(value.parse().map_err(|why| bad(&why))?)
            }
            ("allow_eviction", _) => {
                safety.allow_eviction = value.parse().map_err(|why| bad(&why))?
            }
            ("tls_ca", _) => tls.ca = read()?,
            ("tls_cert", _) => tls.certificate = read()?,
            ("tls_key", _) => tls.key = read()?,
            ("sentinel_username", Kind::Sentinel { username, .. }) => {
                *username = Some(value.into_owned())
            }
            ("sentinel_password", Kind::Sentinel { password, .. }) => {
                *password = Some(value.into_owned())
            }
            ("protocol", _) if !matches!(&*value, "2" | "3" | "resp2" | "resp3") => {
                return Err(bad(&"it must be resp2 or resp3"));
            }
            // The redis crate reads these.
            ("protocol", _) => {}
            ("db" | "user" | "pass", _) if unix => {}
            _ => {
                return Err(invalid(format_args!(
                    "it has an unknown option; the options are {OPTIONS}; {CURE}"
                )));
            }
        }
    }

    let addresses = hosts.split(',').map(str::trim).map(|host| {
        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let (transport, port) =
            (if unix { "unix" } else { transport }, if has_port { "" } else { default_port });
        let url =
            ::url::Url::parse(&format!("{transport}://{login}{host}{port}{database}?{query}"))
                .map_err(invalid)?;
        url.into_connection_info()
            .map_err(|error| invalid(error.to_string().trim_end_matches(" - InvalidClientConfig")))
    });
    let addresses = addresses.collect::<Result<_, _>>()?;
    Ok(Target { addresses, kind, prefix, safety, tls, credentials: None })
}

#[cfg(test)]
mod tests;
