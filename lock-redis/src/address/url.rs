//! Redis URLs, with several hosts and this crate's options. Errors never repeat the URL.

use std::fmt::Display;

use lock_core::BackendError;
use redis::IntoConnectionInfo;

use super::{Kind, Pems, Target, needs_feature};
use crate::context::Safety;

const SCHEMES: &str =
    "it must start with redis://, rediss://, redis+cluster://, redis+sentinel:// or unix://";

const OPTIONS: &str = "restart_grace, min_replicas, allow_eviction, tls_ca, tls_cert, tls_key, \
                       sentinel_username, sentinel_password and protocol (the key prefix is set apart)";

fn invalid(why: impl Display) -> BackendError {
    BackendError::refused(format!("invalid Redis URL: {why}"))
}

pub(super) fn parse(url: &str) -> Result<Target, BackendError> {
    let (scheme, rest) = url.trim().split_once("://").ok_or_else(|| invalid(SCHEMES))?;
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = location.split_at(location.find('/').unwrap_or(location.len()));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let scheme = scheme.to_ascii_lowercase();
    let (transport, deployment) = scheme.split_once('+').unwrap_or((&scheme, ""));
    let unix = transport == "unix" || deployment == "unix";
    if !unix && login.is_empty() && rest.contains('@') && !query.contains('=')
        || authority.contains('#')
    {
        return Err(invalid("percent-encode any `/`, `?` or `#` in the password"));
    }
    match transport {
        "redis" | "valkey" | "unix" => {}
        "rediss" | "valkeys" if cfg!(feature = "tls") => {}
        "rediss" | "valkeys" => return Err(needs_feature("TLS", "tls")),
        _ => return Err(invalid(SCHEMES)),
    }

    let (mut kind, database, default_port) = match deployment {
        "" | "unix" if hosts.contains(',') => {
            return Err(invalid("several hosts need redis+cluster:// or redis+sentinel://"));
        }
        "" | "unix" => (Kind::Single, path, ""),
        "cluster" => (Kind::Cluster, path, ""),
        "sentinel" => {
            let named = path.trim_start_matches('/');
            let (name, database) = named.split_at(named.find('/').unwrap_or(named.len()));
            if name.is_empty() {
                return Err(invalid(
                    "name the primary after the sentinels, as in redis+sentinel://a,b,c/NAME",
                ));
            }
            (
                Kind::Sentinel { name: name.to_owned(), username: None, password: None },
                database,
                ":26379",
            )
        }
        _ => return Err(invalid(SCHEMES)),
    };

    let (mut safety, mut tls) = (Safety::default(), Pems::default());
    for (name, value) in ::url::form_urlencoded::parse(query.as_bytes()) {
        let bad = |why: &dyn Display| invalid(format_args!("`{name}`: {why}"));
        let read = || {
            std::fs::read(&*value)
                .map(Some)
                .map_err(|error| bad(&format_args!("{value:?}: {error}")))
        };
        match (&*name, &mut kind) {
            ("restart_grace", _) => {
                safety.restart_grace = humantime::parse_duration(&value).map_err(|why| bad(&why))?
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
            // The redis crate reads these.
            ("protocol", _) => {}
            ("db" | "user" | "pass", _) if unix => {}
            _ => {
                return Err(invalid(format_args!(
                    "it has an unknown option; the options are {OPTIONS}"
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
    Ok(Target { addresses: addresses.collect::<Result<_, _>>()?, kind, safety, tls })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn hosts(url: &str) -> Vec<String> {
        parse(url).unwrap().addresses.iter().map(|address| address.addr().to_string()).collect()
    }

    fn complaint(url: &str) -> String {
        parse(url).err().expect(url).to_string()
    }

    #[test]
    fn urls_work_as_people_type_them() {
        assert_eq!(hosts(" REDIS://cache\n"), ["cache:6379"]);
        assert_eq!(hosts("redis+cluster://u:p%40ss@a:1, b:2/"), ["a:1", "b:2"]);
        assert_eq!(hosts("redis+sentinel://a,b:1/main"), ["a:26379", "b:1"]);
        assert_eq!(hosts("redis+unix:///run/redis.sock?db=2"), ["/run/redis.sock"]);

        let target =
            parse("redis+sentinel://u:p@ss@[::1]/main/3?restart_grace=500ms&min_replicas=2")
                .unwrap();
        let login = target.addresses[0].redis_settings();
        assert_eq!((login.username(), login.password(), login.db()), (Some("u"), Some("p@ss"), 3));
        assert_eq!(
            (target.safety.restart_grace, target.safety.min_replicas),
            (Duration::from_millis(500), Some(2))
        );
        assert!(matches!(target.kind, Kind::Sentinel { name, .. } if name == "main"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (url, cause) in [
            ("localhost:6379", "must start with"),
            ("http://localhost", "must start with"),
            ("redis://a:1,b:2", "several hosts"),
            ("redis://a:port", "port"),
            ("redis://a/main", "database"),
            ("redis://:pa/ss@a", "percent-encode"),
            ("redis+sentinel://a", "name the primary"),
            ("redis://a?min_replica=1", "min_replicas"),
            ("redis://a?restart_grace=soon", "`restart_grace`"),
            ("redis://a?tls_ca=/no/such.pem", "/no/such.pem"),
        ] {
            assert!(complaint(url).contains(cause), "{url}: {}", complaint(url));
        }
    }

    #[test]
    fn no_url_panics_or_leaks_its_password() {
        let pieces = [
            "redis",
            "+sentinel",
            "://",
            ":",
            "@",
            ",",
            "/",
            "?",
            "#",
            "=",
            "&",
            "[",
            "]",
            "a",
            "1",
            "é",
            "%",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        let mut noise = || {
            (0..random.usize(..4)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>()
        };
        for _ in 0..5000 {
            let url = format!("redis{}://u:{}hunter2{}@host{}", noise(), noise(), noise(), noise());
            if let Err(error) = parse(&url) {
                assert!(!format!("{error} {error:?}").contains("hunter2"), "{url}");
            }
        }
    }
}
