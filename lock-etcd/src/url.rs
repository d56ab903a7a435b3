//! What a URL says.

use std::path::PathBuf;
use std::time::Duration;

use lock_core::BackendError;
use lock_url::{Mistake, Url, host_and_port};

use crate::rpc::Member;

const EXPECTED: &str = "expected etcd://host:port,host:port, or etcds:// for TLS";
const KNOWN: &str = "prefix, restart_grace, tls_ca, tls_cert and tls_key";
const DEFAULT_PORT: u16 = 2379;
const DEFAULT_PREFIX: &str = "lock:";
const DEFAULT_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) members: Vec<Member>,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) prefix: String,
    pub(crate) restart_grace: Duration,
    pub(crate) asks_for_tls: bool,
    pub(crate) authority: Option<Pem>,
    pub(crate) identity: Option<[Pem; 2]>,
}

#[derive(Clone)]
pub(crate) enum Pem {
    File(PathBuf),
    Text(Vec<u8>),
}

pub(crate) fn parse(url: &str) -> Result<Target, BackendError> {
    read(url.trim()).map_err(|mistake| mistake.in_url_of("etcd"))
}

fn read(url: &str) -> Result<Target, Mistake> {
    let (scheme, rest) = url.split_once("://").ok_or_else(|| Mistake::new(EXPECTED))?;
    let asks_for_tls = match &*scheme.to_ascii_lowercase() {
        "etcd" | "http" => false,
        "etcds" | "https" => true,
        _ => return Err(Mistake::new(EXPECTED)),
    };
    // etcd's own tools repeat the scheme for each member.
    let rest = rest.replace(", ", ",").replace(&format!(",{scheme}://"), ",");
    let Url { user, password, servers, path, mut options } = Url::after_scheme(&rest)?;
    if path.is_some() {
        return Err(Mistake::of_escaping(&format!(
            "{EXPECTED}, with no path; a prefix is an option"
        )));
    }
    let members = servers.trim_end_matches(',').split(',').map(|server| {
        let (host, port) = host_and_port(server, DEFAULT_PORT)?;
        Some(Member { host: host.to_owned(), port })
    });
    let restart_grace = options.duration("restart_grace")?.unwrap_or(DEFAULT_GRACE);
    let mut file = |name| options.take(name).map(|path| Pem::File(path.into()));
    let target = Target {
        members: members.collect::<Option<_>>().ok_or_else(|| Mistake::of_escaping(EXPECTED))?,
        user,
        password,
        restart_grace,
        asks_for_tls,
        authority: file("tls_ca"),
        identity: match (file("tls_cert"), file("tls_key")) {
            (Some(certificate), Some(key)) => Some([certificate, key]),
            (None, None) => None,
            _ => return Err(Mistake::new("`tls_cert` and `tls_key` go together")),
        },
        prefix: options.take("prefix").unwrap_or_else(|| DEFAULT_PREFIX.to_owned()),
    };
    options.finish(KNOWN).map(|()| target)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(target: &Target) -> String {
        let members: Vec<_> = target.members.iter().map(Member::to_string).collect();
        let user = target.user.as_deref().unwrap_or("-");
        format!("{} {user} {:?} {}", members.join(" "), target.prefix, target.asks_for_tls)
    }

    #[test]
    fn urls_are_read_as_people_type_them() {
        for (url, expected) in [
            ("etcd://a,b:1", r#"a:2379 b:1 - "lock:" false"#),
            (" ETCDS://app:p@ss@[::1]:1, b,/?prefix=\n", r#"[::1]:1 b:2379 app "" true"#),
            ("https://a:1,https://b:2", r#"a:1 b:2 - "lock:" true"#),
            ("etcd://?prefix=/locks/", r#"localhost:2379 - "/locks/" false"#),
        ] {
            assert_eq!(shown(&parse(url).unwrap()), expected);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (url, cause) in [
            ("a:2379", "expected etcd://"),
            ("etcd://a:99999", "expected etcd://"),
            ("http://a:1,https://b:2", "expected etcd://"),
            ("etcd://a/locks", "a prefix is an option"),
            ("etcd://a?cacert=ca.pem", "tls_ca"),
            ("etcd://a?tls_cert=me.pem", "go together"),
            ("etcd://a?restart_grace=2", "with a unit"),
        ] {
            let error = parse(url).err().expect(url).to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }

    #[test]
    fn no_part_of_a_password_becomes_a_name_or_a_message() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["@", "/", "?", "&", "=", ":", ",", "%", "[", "]", "1", "QZ", "prefix="];
        for _ in 0..20_000 {
            let middle: String =
                (0..random.usize(..6)).filter_map(|_| random.choice(pieces)).collect();
            let tail = random.choice(["", ",b", "?prefix=a"]).unwrap();
            let url = format!("etcd://app:QZ{middle}QZ@a{tail}");
            let text = parse(&url).map_or_else(|error| format!("{error:?}"), |it| shown(&it));
            assert!(!text.contains("QZ"), "{url}: {text}");
        }
    }
}
