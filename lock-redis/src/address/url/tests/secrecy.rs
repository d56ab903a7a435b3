//! No spelling of a password ends up in a name or a message.

use url::form_urlencoded::byte_serialize;

use super::*;
use crate::address::RedisTarget;

/// Passwords are made of these. The word and the number appear nowhere else.
const PIECES: [&str; 26] = [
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
    " ",
    "é",
    "[",
    "]",
    "://",
    "\\",
    ";",
    "/0",
    "?tls_ca=",
    "?protocol=",
    "?restart_grace=",
    "?db=",
    "?user=",
    "?sentinel_username=",
];

const URLS: [&str; 9] = [
    "redis://:{}@cache",
    "redis://app:{}@cache:1/2?min_replicas=1",
    "redis+cluster://app:{}@a:1,[::1]:2",
    "redis+sentinel://:{}@a,b/main/3?sentinel_username=watch",
    "redis+sentinel://a,b/main?sentinel_password={}",
    "redis+sentinel://app:data@a:1/main?sentinel_password={}&min_replicas=1",
    "unix:///run/redis.sock?db=1&user=app&pass={}",
    "redis+unix:///run/redis@1.sock?pass={}&db=1",
    "unix://:{}@/run/redis.sock",
];

fn passwords() -> impl Iterator<Item = String> {
    let mut random = fastrand::Rng::with_seed(3);
    let password = move || (0..random.u8(1..7)).filter_map(|_| random.choice(PIECES)).collect();
    std::iter::repeat_with(password).take(4_000)
}

/// Everything but the passwords, and then the sentinels' password or else the servers'.
fn meaning(target: &Target) -> (String, Option<&str>) {
    let servers = target.addresses.iter().map(|address| {
        let login = address.redis_settings();
        (address.addr().to_string(), login.username(), login.db())
    });
    let names = format!("{:?} {:?}", servers.collect::<Vec<_>>(), target.safety);
    let password = target.addresses[0].redis_settings().password();
    match &target.kind {
        Kind::Sentinel { name, username, password: own } => {
            (format!("{names} {name} {username:?}"), own.as_deref().or(password))
        }
        _ => (names, password),
    }
}

fn assert_hidden(url: &str) {
    let error = parse(url).err().map(|error| format!("{error} {error:?}"));
    let shown = format!("{error:?} {:?}", RedisTarget::from(url));
    assert!(!shown.contains("hunter2") && !shown.contains("7391"), "{url}: {shown}");
}

#[test]
fn an_unescaped_password_is_read_as_meant_or_refused() {
    for form in URLS {
        let twin = parse(&form.replace("{}", "x"));
        for password in passwords() {
            let url = form.replace("{}", &password);
            assert_hidden(&url);
            match (parse(&url), &twin) {
                (Ok(target), Ok(twin)) => {
                    // Space around a whole URL is trimmed.
                    let meant = if form.ends_with("{}") { password.trim_end() } else { &password };
                    assert_eq!(meaning(&target), (meaning(twin).0, Some(meant)), "{url}");
                }
                (Err(error), Ok(_)) => {
                    assert!(error.to_string().contains("percent-encode"), "{url}: {error}");
                }
                (outcome, Err(_)) => assert!(outcome.is_err(), "{url}"),
            }
        }
    }
}

#[test]
fn any_escaped_password_is_accepted() {
    for password in passwords() {
        let encoded = byte_serialize(password.as_bytes()).collect::<String>().replace('+', "%20");
        for form in &URLS[..8] {
            let url = form.replace("{}", &encoded);
            assert_eq!(meaning(&parse(&url).unwrap()).1, Some(&*password), "{url}");
        }
    }
}

#[test]
fn common_unescaped_spellings_work() {
    for (url, password) in [
        ("redis://:Top@se:c,r&e=t@cache", "Top@se:c,r&e=t"),
        ("redis+sentinel://a,b/main?sentinel_password=p@s/s?#", "p@s/s?#"),
        ("unix:///run/redis.sock?db=0&user=app&pass=p:a@s/s", "p:a@s/s"),
    ] {
        assert_eq!(meaning(&parse(url).unwrap()).1, Some(password));
    }
}

#[test]
fn a_password_in_the_wrong_place_is_refused() {
    for url in [
        "redis://hunter2/0@cache",
        "redis://cache&password=hunter2",
        "redis://cache;password=a@hunter2",
        "redis://app%3Ahunter2%40cache",
        "redis+cluster://a:1,password=hunter2",
        "redis+sentinel://a/main&sentinel_password=hunter2",
        "redis+sentinel://a/main?sentinel_username=u;sentinel_password=hunter2",
        "redis+sentinel://a/main?sentinel_password=a&tls_ca=hunter2",
        "redis+sentinel://a/main?sentinel_password=a&restart_grace=1hunter2",
        "redis+sentinel://a/main?sentinel_password=a&protocol=hunter2",
        "unix:///run/redis.sock?user=app&pass=hunter2&user",
        "unix:///run/redis.sock&pass=hunter2",
        "unix:///app:hunter2@/run/redis.sock",
        "unix://:hunter2/run/redis.sock",
        "app:hunter2://a@cache",
    ] {
        assert!(parse(url).is_err(), "{url}");
        assert_hidden(url);
    }
}
