use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;

/// Passwords are made of these. The words and the number appear nowhere else.
const PIECES: [&str; 30] = [
    "hunter2",
    "hunter2",
    "7391",
    "@",
    "@",
    "/",
    "?",
    "#",
    ":",
    ",",
    "&",
    "=",
    "%",
    "%ff",
    "%40",
    " ",
    "'",
    "\\",
    "é",
    "[",
    "]",
    "://",
    "+",
    "?host=",
    "?dbname=",
    "?user=",
    "?port=",
    "?lock_table=",
    "?sslrootcert=",
    "?password=",
];

fn passwords() -> impl Iterator<Item = String> {
    let mut random = fastrand::Rng::with_seed(1);
    let password = move || (0..random.u8(1..7)).filter_map(|_| random.choice(PIECES)).collect();
    std::iter::repeat_with(password).take(4_000)
}

fn pool(url: &str) -> Result<Target, BackendError> {
    from_pool(deadpool_postgres::Config { url: Some(url.into()), ..Default::default() })
}

/// Everything but the password, which `Config` does not show.
fn names(Target { config, table, encryption, .. }: &Target) -> String {
    format!("{config:?} {table:?} {encryption:?}")
}

/// Either `text` means the same as `twin`, apart from its password, or it is refused with `cure`.
fn assert_meant_or_refused(text: &str, twin: &str, password: &[u8], cure: &str) {
    for parse in [parse, pool] {
        match parse(text) {
            Ok(target) => {
                assert_eq!(names(&target), names(&parse(twin).unwrap()), "{text}");
                assert_eq!(target.config.get_password(), Some(password), "{text}");
            }
            Err(error) => {
                let shown = format!("{error} {error:?}");
                assert!(!shown.contains("hunter2") && !shown.contains("7391"), "{text}: {shown}");
                assert!(shown.contains(cure), "{text}: {shown}");
            }
        }
    }
}

const URLS: [&str; 6] = [
    "postgres://app:{}@db",
    "postgresql://me@corp:{}@a:1,[::1]:2/shop",
    "postgres://:{}@db/shop?lock_table=t&sslmode=require",
    "postgres://db/shop?user=app&password={}",
    "postgres://app@db:1/shop?password={}&sslrootcert=ca.pem",
    "postgres://?password={}&host=db&user=app",
];

#[test]
fn an_unescaped_password_in_a_url_is_read_as_meant_or_refused() {
    for password in passwords() {
        let meant: Vec<u8> = percent_encoding::percent_decode_str(&password).collect();
        for url in URLS {
            let (text, twin) = (url.replace("{}", &password), url.replace("{}", "x"));
            assert_meant_or_refused(&text, &twin, &meant, "percent-encode");
        }
    }
}

#[test]
fn an_unquoted_password_among_keywords_is_read_as_meant_or_refused() {
    // Spaces around a value, quotes and backslashes are the format's own.
    let is_literal = |text: &String| text.trim() == text && !text.contains(['\'', '\\']);
    for password in passwords().filter(is_literal) {
        let [text, twin] =
            [&*password, "x"].map(|word| format!("host=db password={word} sslmode=require"));
        assert_meant_or_refused(&text, &twin, password.as_bytes(), "single quotes");
    }
}

#[test]
fn any_escaped_password_is_accepted() {
    for password in passwords() {
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC).to_string();
        let quoted = password.replace('\\', r"\\").replace('\'', r"\'");
        let keywords = format!("host = db password='{quoted}' user=app");
        for text in URLS.map(|url| url.replace("{}", &encoded)).into_iter().chain([keywords]) {
            assert_eq!(parse(&text).unwrap().config.get_password(), Some(password.as_bytes()));
        }
    }
}

#[test]
fn a_password_in_the_wrong_place_is_refused() {
    for text in [
        "postgres://db/shop&password=hunter2",
        "postgres://db:1/shop&password=a@hunter2",
        "postgres://db/shop?user=app;Password=hunter2",
        "postgres://app%3Ahunter2%40db/shop",
        "postgres://app:hunter2/shop",
        "postgres://a/b:hunter2@db",
        "postgres:/app:hunter2@db?sslmode=require",
        "host=db user= password=hunter2",
        "host=db;pwd=hunter2",
        "host=postgres://app:hunter2@db",
        "host=db dbname=postgres://app:hunter2@db",
        "host=db password='a'user=hunter2",
    ] {
        for outcome in [parse(text), pool(text)] {
            let error = outcome.err().expect(text);
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }
    assert!(from_driver("postgres://app:Top@secret@db".parse().unwrap()).is_err());
}

#[test]
fn common_unescaped_spellings_work() {
    for (url, user, password) in [
        ("postgres://app:Top@secret@db/shop", "app", "Top@secret"),
        ("postgres://app:a?b@db/shop", "app", "a?b"),
        ("postgres://app:ab/c+d==@db/shop", "app", "ab/c+d=="),
        ("postgres://me@corp:#:,&=@db/shop?", "me@corp", "#:,&="),
        ("postgres://db/shop?user=me@corp&password=a@b", "me@corp", "a@b"),
    ] {
        let config = parse(url).unwrap().config;
        assert_eq!((config.get_user(), config.get_dbname()), (Some(user), Some("shop")));
        assert_eq!(config.get_password(), Some(password.as_bytes()));
        assert_eq!(config.get_hosts(), [Host::Tcp("db".into())]);
    }
}

#[test]
fn extra_options_are_taken_out_and_the_rest_reach_the_driver() {
    for text in [
        "postgres://u@h/d?lock_table=a%26b&sslmode=verify-full&sslrootcert=/ca.pem\
         &application_name=x&lock_schema=s",
        "host=h lock_table=a&b sslmode=verify-full sslrootcert=/ca.pem application_name=x \
         lock_schema='s'",
    ] {
        for Target { config, table, encryption, .. } in [parse(text).unwrap(), pool(text).unwrap()]
        {
            assert_eq!(table, LeaseTable::new("s", "a&b").unwrap());
            assert_eq!(encryption.authorities.as_deref(), Some("/ca.pem"));
            assert_eq!(encryption.mode.as_deref(), Some("verify-full"));
            assert_eq!(config.get_application_name(), Some("x"));
        }
    }
}

#[test]
fn later_hosts_and_ports_replace_earlier_ones() {
    for (text, hosts, ports) in [
        ("postgres://a:1,[::1]/d", "a ::1", &[1, 5432][..]),
        ("postgres://a:1/d?host=b,c", "b c", &[1]),
        ("POSTGRESQL+asyncpg://a:1,b:2/d?port=3\n", "a b", &[3]),
        (" postgres://u@/d?host=a&host=b", "b", &[]),
        ("host=a port=1 host=b port=2", "b", &[2]),
    ] {
        let config = parse(text).unwrap().config;
        let hosts: Vec<Host> = hosts.split(' ').map(|name| Host::Tcp(name.into())).collect();
        assert_eq!((config.get_hosts(), config.get_ports()), (&hosts[..], ports), "{text}");
    }
}
