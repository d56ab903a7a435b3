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
