//! Help, and the one line that a mistake gets.

use lock_testkit::Proxy;

use super::*;

#[tokio::test]
async fn a_mistake_gets_one_line_that_names_it_and_no_password() {
    let server = RedisServer::builder().password("right").start().await.unwrap();
    let [refusing, silent] = [(); 2].map(|()| Proxy::start(server.address()).unwrap());
    refusing.refuse();
    silent.go_silent();
    let at = |address| format!("redis://:hunter2@{address}");
    let good = server.url();
    for (url, words, status, cause) in [
        (&*at(server.address()), "list", 69, "password"),
        (&at(server.address()), "run k -- true", 69, "password"),
        (&at(refusing.address()), "run k -- true", 69, "Redis at"),
        (&at(silent.address()), "inspect k", 69, "Redis at"),
        ("http://:hunter2@127.0.0.1", "list", 64, "must start with"),
        ("", "list", 64, "LOCK_URL"),
        (&good, "run k --ttl soon -- true", 64, "--ttl"),
        ("local://", "run k -- true", 64, "no other process"),
        (&good, "run k --wait 5M -- true", 64, "months"),
        (&good, "run k --ttl 1ms -- true", 64, "50 ms"),
        (&good, "run k --shared --permits 2 -- true", 64, "--permits"),
        (&good, "run k true", 64, "-- <COMMAND>"),
        (&good, "run k -- no-such-program", 127, "no-such-program"),
        (&good, "run k -- /dev/null", 126, "denied"),
    ] {
        let Finished { status: got, out, err } = finish(&mut lockctl(url, words)).await;
        assert_eq!((got, &*out, err.lines().count()), (status, "", 1), "{words}: {err}");
        assert!(err.to_lowercase().contains(&cause.to_lowercase()), "{words}: {err}");
        assert!(!err.contains("hunter2"), "{words}: {err}");
    }
}

#[tokio::test]
async fn help_and_completions_keep_the_password() {
    for words in ["--help", "run --help", "help list", "completions bash", "completions zsh"] {
        let help = finish(&mut lockctl("redis://:hunter2@127.0.0.1", words)).await;
        assert!(help.status == 0 && help.out.contains("--url"), "{help:?}");
        assert!(!help.out.contains("hunter2"), "{words}");
    }
}

#[tokio::test]
async fn a_misplaced_url_is_not_echoed() {
    for (words, status, cause) in [
        ("redis://:hunter2@127.0.0.1 list", 64, "unrecognized subcommand"),
        ("list a postgres://u:hunter2@127.0.0.1", 64, "unexpected argument"),
        ("list --json=redis://:hunter2@127.0.0.1", 64, "--json"),
        ("completions redis://:hunter2@127.0.0.1", 64, "bash"),
        ("help redis://:hunter2@127.0.0.1", 64, "unrecognized subcommand"),
        ("run k --ttl unix:///s?pass=hunter2 -- true", 64, "--ttl"),
        ("run k --permits redis://:hunter2@127.0.0.1 -- true", 64, "--permits"),
        ("--url redis://:a hunter2 b@127.0.0.1 list", 64, "unrecognized subcommand"),
        ("inspect --url redis://:a --hunter2 b@127.0.0.1", 64, "unexpected argument"),
        ("--url host=127.0.0.1 password=hunter2 list", 64, "unrecognized subcommand"),
        ("run k -- postgres://u:hunter2@127.0.0.1", 127, "not found"),
        ("run k -- PGPASSWORD=hunter2 psql", 127, "not found"),
        ("--url mongodb://u:hunter2@127.0.0.1 list", 64, "must start with"),
        ("--url mysql://u:hunter2@127.0.0.1:x/shop list", 64, "expected mysql://"),
        ("--url u:hunter2://a@127.0.0.1 list", 64, "must start with"),
        ("--url redis://127.0.0.1 lsit", 64, "'lsit'"),
    ] {
        let Finished { status: got, out, err } = finish(&mut lockctl("", words)).await;
        assert_eq!((got, &*out, err.lines().count()), (status, "", 1), "{words}: {err}");
        assert!(err.contains(cause) && !err.contains("hunter2"), "{words}: {err}");
    }
}
