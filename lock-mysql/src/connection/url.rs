//! What a URL says. The driver's parser knows none of the options that other clients write.

use std::time::Duration;

use lock_core::BackendError;
use lock_sql::server::Settings;
use lock_url::{Mistake, Url, host_and_port};
use mysql_async::{Opts, OptsBuilder};

use super::encryption::Encryption;
use crate::table::{DEFAULT_NAME, LeaseTable};

const EXPECTED: &str = "expected mysql://user:password@host:port/database";
const DEFAULT_PORT: u16 = 3306;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

const KNOWN: &str = "lock_table, create_table, pool_size, restart_grace, failover_grace, \
    allow_unflushed, single_writer, connect_timeout, socket, ssl-mode, ssl-ca, ssl-cert, ssl-key and \
    enable_cleartext_plugin";

/// Other clients' options for text, times and pools, which mean nothing to locks.
const IGNORED: [&str; 15] = [
    "charset",
    "characterEncoding",
    "collation",
    "connection_limit",
    "loc",
    "parseTime",
    "pool_max",
    "pool_min",
    "pool_timeout",
    "prefer_socket",
    "serverTimezone",
    "statement-cache-capacity",
    "stmt_cache_size",
    "timezone",
    "useUnicode",
];

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) opts: Opts,
    pub(crate) encryption: Encryption,
    pub(crate) connect_timeout: Duration,
    pub(crate) table: LeaseTable,
    pub(crate) settings: Settings,
    pub(crate) waivers: Waivers,
}

/// What the user vouches for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Waivers {
    pub(crate) allow_unflushed: bool,
    pub(crate) single_writer: bool,
}

pub(crate) fn from_driver(opts: Opts) -> Target {
    Target {
        encryption: opts
            .ssl_opts()
            .cloned()
            .map_or_else(Encryption::preferred, Encryption::Required),
        opts,
        connect_timeout: CONNECT_TIMEOUT,
        table: LeaseTable::default(),
        settings: Settings::default(),
        waivers: Waivers::default(),
    }
}

pub(crate) fn parse(url: &str) -> Result<Target, BackendError> {
    read(url).map_err(|mistake| mistake.in_url_of("MySQL"))
}

fn read(url: &str) -> Result<Target, Mistake> {
    let rest = after_scheme(url.trim()).ok_or_else(|| Mistake::new(EXPECTED))?;
    let Url { user, password, servers, path, mut options } = Url::after_scheme(rest)?;
    let (host, port) =
        host_and_port(servers, DEFAULT_PORT).ok_or_else(|| Mistake::of_escaping(EXPECTED))?;
    let opts = OptsBuilder::default()
        .ip_or_hostname(host)
        .tcp_port(port)
        .user(user)
        .pass(password)
        .db_name(path)
        .socket(options.take("socket").or(options.take("unix_socket")))
        .enable_cleartext_plugin(options.flag("enable_cleartext_plugin")?.unwrap_or(false));
    let seconds = options.take("connect_timeout").map(|text| text.parse::<u32>()).transpose();
    let seconds = seconds.map_err(|_| Mistake::new("`connect_timeout` takes whole seconds"))?;
    let target = Target {
        opts: opts.into(),
        encryption: Encryption::read(&mut options)?,
        connect_timeout: (seconds.filter(|&seconds| seconds > 0))
            .map_or(CONNECT_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
        table: LeaseTable::new(options.take("lock_table").unwrap_or_else(|| DEFAULT_NAME.into()))
            .map_err(|why| Mistake::new(why.to_string()))?,
        settings: Settings::read(|name| options.take(name)).map_err(Mistake::new)?,
        waivers: Waivers {
            allow_unflushed: options.flag("allow_unflushed")?.unwrap_or(false),
            single_writer: options.flag("single_writer")?.unwrap_or(false),
        },
    };
    IGNORED.iter().for_each(|name| drop(options.take(name)));
    options.finish(KNOWN).map(|()| target)
}

/// An ORM may name its driver in the scheme, as in `mysql+pymysql://`.
fn after_scheme(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    let store = scheme.split('+').next()?.to_ascii_lowercase();
    ["mysql", "mysql2", "mariadb"].contains(&&*store).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_type_them() {
        for (url, expected) in [
            ("mysql://app:secret@db/shop", "app secret db 3306 shop"),
            (" MariaDB://app@db:3307/shop?charset=utf8mb4&parseTime=True\n", "app - db 3307 shop"),
            ("mysql+pymysql://app:Top@secret@[::1]:1/my%20shop", "app Top@secret ::1 1 my shop"),
            ("mysql://app:a/b?c@db/shop?ssl-mode=DISABLED&", "app a/b?c db 3306 shop"),
            ("mysql://app:a%40b:c@/shop?socket=/run/s", "app a@b:c localhost 3306 shop"),
        ] {
            let opts = parse(url).unwrap().opts;
            let [user, password, database] =
                [opts.user(), opts.pass(), opts.db_name()].map(|it| it.unwrap_or("-"));
            let (host, port) = (opts.ip_or_hostname(), opts.tcp_port());
            assert_eq!(format!("{user} {password} {host} {port} {database}"), expected);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (url, cause) in [
            ("app:secret@tcp(db:3306)/shop", "expected mysql://"),
            ("mysql://a,b/shop", "expected mysql://"),
            ("mysql://db:99999/shop", "expected mysql://"),
            ("mysql://db/shop?tls=true", "an option other than"),
            ("mysql://db/shop?sslMode=always", "`ssl-mode` takes"),
            ("mysql://db/shop?ssl-ca=/no/such/file", "cannot read `ssl-ca`"),
            ("mysql://db/shop?restart_grace=2", "with a unit"),
            ("mysql://db/shop?single_writer=yes", "true or false"),
            ("mysql://db/shop?lock_table=", "1 to 64"),
        ] {
            let error = parse(url).err().expect(url).to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }

    #[test]
    fn no_option_is_read_as_less_encryption_than_it_asks_for() {
        for (options, required, checks) in [
            ("", false, false),
            ("ssl-mode=REQUIRED", true, false),
            ("sslmode=verify-ca", true, true),
            ("ssl_mode=VERIFY_IDENTITY", true, true),
            ("ssl-ca=Cargo.toml", true, true),
            ("ssl-mode=preferred&ssl-ca=Cargo.toml", true, true),
            ("require_ssl=true", true, true),
            ("require_ssl=true&verify_ca=false", true, false),
        ] {
            let found = match parse(&format!("mysql://db/shop?{options}")).unwrap().encryption {
                Encryption::Preferred(tls) => (false, !tls.accept_invalid_certs()),
                Encryption::Required(tls) => (true, !tls.accept_invalid_certs()),
                Encryption::Off => panic!("{options} turned it off"),
            };
            assert_eq!(found, (required, checks), "{options}");
        }
    }

    #[test]
    fn no_part_of_a_password_becomes_a_name_or_a_message() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["@", "/", "?", "&", "=", ":", "#", "%", "[", "]", "1", "QZ", "lock_table="];
        for _ in 0..20_000 {
            let middle: String =
                (0..random.usize(..6)).filter_map(|_| random.choice(pieces)).collect();
            let tail = random.choice(["", "?pool_size=2", "?lock_table=a"]).unwrap();
            let url = format!("mysql://app:QZ{middle}QZ@db/shop{tail}");
            let shown = match parse(&url) {
                Ok(Target { opts, table, .. }) => {
                    format!("{:?}", (opts.ip_or_hostname(), opts.user(), opts.db_name(), table))
                }
                Err(error) => format!("{error:?}"),
            };
            assert!(!shown.contains("QZ"), "{url}: {shown}");
        }
    }
}
