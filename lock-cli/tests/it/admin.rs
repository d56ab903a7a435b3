//! `list`, `inspect` and `release`.

use serde_json::Value;

use super::*;

#[tokio::test]
async fn holders_and_waiters_are_shown() {
    let (server, locks) = redis().await;
    let held = locks.lock("k").label("first").acquire().await.unwrap();
    let _other = locks.lock("other").acquire().await.unwrap();
    let _waiter = Running::start(&server.url(), "--shared --label second", "true");
    until_queued(&locks).await;
    let show = async |words| finish(&mut lockctl(&server.url(), words)).await.out;

    assert_eq!(show("list").await.lines().count(), 3);
    let list = show("list k").await;
    let row: Vec<_> = list.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!((list.lines().count(), &row[..5]), (2, &["k", "exclusive", "active", "1", "1"][..]));
    let details = show("inspect k").await;
    assert!(details.contains(&held.fence().to_string()) && details.contains("lockctl (second)"));

    let lock: Value = serde_json::from_str(&show("inspect k --json").await).unwrap();
    assert_eq!(lock["holders"][0]["fence"], held.fence());
    assert_eq!(lock["holders"][0]["caller"]["label"], "first");
    assert_eq!(lock["waiters"][0]["mode"], "shared");
    assert_eq!(show("list none --json").await, "[]\n");
    assert_eq!(show("inspect none").await, "\"none\" is free\n");
}

#[tokio::test]
async fn control_characters_never_reach_the_output() {
    let (server, locks) = redis().await;
    let odd = "é\x1b[2J\n\x7f\u{9b}\u{202e}";
    let _held = locks.lock(odd).label(odd).acquire().await.unwrap();
    for words in ["list", "list --json", "inspect", "inspect --json", "release --force"] {
        let out = finish(lockctl(&server.url(), words).arg(odd)).await.out;
        assert!(out.contains('é') && out.lines().count() <= 2, "{out}");
        assert!(!out.contains(['\x1b', '\x7f', '\u{9b}', '\u{202e}']), "{out:?}");
    }
    let json = finish(&mut lockctl(&server.url(), "list --json")).await.out;
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()[0]["key"], odd);
}

#[tokio::test]
async fn a_forced_release_waits_for_the_holder_unless_told_not_to() {
    let (server, locks) = redis().await;
    let _held = locks.lock("k").acquire().await.unwrap();
    for (words, status, free) in [
        ("release k", 64, false),
        ("release k --force", 0, false),
        ("release k --force --now", 0, true),
    ] {
        assert_eq!(finish(&mut lockctl(&server.url(), words)).await.status, status);
        assert_eq!(locks.inspect("k").await.unwrap().is_free(), free, "{words}");
    }
}

#[tokio::test]
async fn administration_does_not_wait_out_a_restart() {
    let (server, _) = redis().await;
    let url = format!("redis://{}?restart_grace=1h", server.address());
    for words in ["list", "inspect k", "release k --force"] {
        assert_eq!(finish(&mut lockctl(&url, words)).await.status, 0, "{words}");
    }
}

#[tokio::test]
async fn a_wildcard_or_a_pasted_prefix_gets_a_hint() {
    let (server, locks) = redis().await;
    let _held = locks.lock_all(["account:7", "lock:*"]).acquire().await.unwrap();
    for (words, hint) in [
        ("list account:*", "list \"account:\""),
        ("list lock:account:* --json", "list \"account:\""),
        ("inspect lock:account:7", "try \"account:7\""),
        ("release lock:account:7 --force", "try \"account:7\""),
        ("list lock:*", ""),
        ("inspect other", ""),
    ] {
        let Finished { status, err, .. } = finish(&mut lockctl(&server.url(), words)).await;
        assert!(
            status == 0 && err.contains(hint) && err.is_empty() == hint.is_empty(),
            "{words}: {err}"
        );
    }
}

#[tokio::test]
async fn a_release_can_name_one_holder() {
    let (server, locks) = redis().await;
    let reader = || locks.lock("k").shared().acquire();
    let (first, second) = (reader().await.unwrap(), reader().await.unwrap());
    let words = format!("release k --force --now --fence {}", first.fence());
    for said in ["removed 1 holder", "no holder with that token"] {
        let out = finish(&mut lockctl(&server.url(), &words)).await.out;
        assert!(out.contains(said), "{out}");
    }
    second.release().await.unwrap();
}

#[tokio::test]
async fn watch_shows_the_most_contended_first_and_who_gathers() {
    let (server, locks) = redis().await;
    let _held = locks.lock_all(["a", "k", "z"]).acquire().await.unwrap();
    let _waiter = tokio::spawn(locks.lock_all(["j", "k"]).label("behind").acquire());
    until_queued(&locks).await;
    let watch = finish(&mut lockctl(&server.url(), "watch --count 2 --interval 1ms --top 3")).await;
    let lines: Vec<_> = watch.out.lines().collect();
    assert!(
        lines[0].ends_with("keys in use: 4, waiters: 1") && lines[2].starts_with("k "),
        "{watch:?}"
    );
    assert_eq!((watch.status, watch.out.matches("(behind)").count()), (0, 2), "{watch:?}");

    assert!(finish(&mut lockctl(&server.url(), "list j")).await.out.contains("gathering"));
    let json = finish(&mut lockctl(&server.url(), "inspect j --json")).await.out;
    let holder = &serde_json::from_str::<Value>(&json).unwrap()["holders"][0];
    assert_eq!((&holder["state"], &holder["gathering"]), (&"active".into(), &true.into()));
}

#[tokio::test]
async fn check_says_what_holds_and_fails_if_no_lock_is_granted() {
    let server = RedisServer::start().await.unwrap();
    let check = finish(&mut lockctl(&format!("redis://{}", server.address()), "check")).await;
    assert!(check.status == 0 && check.out.ends_with("granted and released\n"), "{check:?}");
    assert!(check.out.contains(&format!(" at {}\nround trip: ", server.address())), "{check:?}");

    let evicting = RedisServer::builder().config("maxmemory", "1gb");
    let server = evicting.config("maxmemory-policy", "allkeys-lru").start().await.unwrap();
    let check = finish(&mut lockctl(&server.url(), "check")).await;
    let row = check.out.lines().find(|line| line.starts_with("no lock is evicted")).unwrap();
    assert!(row.contains(" no ") && row.ends_with("allkeys-lru"), "{check:?}");
    assert!(check.status == 69 && check.err.contains("allow_eviction"), "{check:?}");
}
