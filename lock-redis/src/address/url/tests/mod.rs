mod secrecy;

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

    let target = parse(
        "redis+sentinel://u:p@ss@[::1]/m%61in/3?restart_grace=500ms&min_replicas=2&failover_grace=1m",
    )
    .unwrap();
    let login = target.addresses[0].redis_settings();
    assert_eq!((login.username(), login.password(), login.db()), (Some("u"), Some("p@ss"), 3));
    assert_eq!(
        (target.safety.restart_grace, target.safety.min_replicas),
        (Duration::from_millis(500), Some(2))
    );
    assert_eq!(target.safety.failover_grace, Some(Duration::from_mins(1)));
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
    let mut noise =
        || (0..random.usize(..4)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
    for _ in 0..5000 {
        let url = format!("redis{}://u:{}hunter2{}@host{}", noise(), noise(), noise(), noise());
        if let Err(error) = parse(&url) {
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{url}");
        }
    }
}
