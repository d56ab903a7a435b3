//! The released `lockctl` beside today's, as in a rolling deploy. `scripts/compat.sh` runs these.

use serde_json::Value;

use super::*;

const RELEASED: &str = "LOCK_TEST_RELEASED_LOCKCTL";
const BUSY: i32 = 75;
const LOST: i32 = 76;

/// Prints its token, and holds the lock until its input closes.
const HOLD: &str = "echo $LOCK_FENCE; cat";

/// One build of `lockctl`, and a store.
struct Build {
    program: String,
    url: String,
}

impl Build {
    /// The released build and today's.
    async fn both(url: &str) -> [Self; 2] {
        let released = std::env::var(RELEASED).expect("run this test through scripts/compat.sh");
        let [old, new] =
            [released, LOCKCTL.into()].map(|program| Self { program, url: url.into() });
        assert_ne!(old.output("--version").await, new.output("--version").await);
        [old, new]
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.env("LOCK_URL", &self.url).env_remove("LOCK_PREFIX");
        command.args(words.split_whitespace()).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn output(&self, words: &str) -> String {
        let finished = finish(&mut self.command(words)).await;
        assert_eq!(finished.status, 0, "{} {words}: {finished:?}", self.program);
        finished.out
    }

    async fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.output(&format!("{words} --json")).await).unwrap()
    }

    fn hold(&self, options: &str) -> Running {
        Running::of(
            self.command(&format!("run {options} -- sh -c")).arg(HOLD).stderr(Stdio::null()),
        )
    }

    async fn is_refused(&self, options: &str) -> bool {
        finish(&mut self.command(&format!("run {options} --wait 0 -- true"))).await.status == BUSY
    }

    async fn until_waiting(&self, key: &str, waiters: usize) {
        let inspect = format!("inspect {key}");
        let queued = async {
            while self.json(&inspect).await["waiters"].as_array().unwrap().len() < waiters {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(PATIENCE, queued).await.unwrap();
    }
}

async fn token(holder: &mut Running) -> u64 {
    holder.line().await.expect("a grant").parse().unwrap()
}

async fn let_go(mut holder: Running) {
    drop(holder.child.stdin.take());
    assert_eq!(holder.status().await, Some(0));
}

/// `a` holds in each mode, with `b` beside it where the mode has room. Then `b` and `a` queue.
async fn they_exclude_each_other_and_take_turns(a: &Build, b: &Build) {
    let mut last = 0;
    let mut rises = |token: u64| assert!(std::mem::replace(&mut last, token) < token);
    for (mode, has_room, rival) in [
        ("", false, ""),
        ("", false, "--shared"),
        ("", false, "--permits 2"),
        ("--shared", true, ""),
        ("--permits 2", true, "--permits 2"),
    ] {
        let (held, wanted) = (format!("turns {mode}"), format!("turns {rival}"));
        let mut first = a.hold(&held);
        rises(token(&mut first).await);
        let mut beside = has_room.then(|| b.hold(&held));
        if let Some(beside) = &mut beside {
            rises(token(beside).await);
        }
        assert!(b.is_refused(&wanted).await, "{rival:?} entered beside {mode:?}");

        let mut second = b.hold(&wanted);
        a.until_waiting("turns", 1).await;
        let mut third = a.hold("turns");
        b.until_waiting("turns", 2).await;
        if let Some(beside) = beside {
            let_go(beside).await;
        }
        let_go(first).await;
        rises(token(&mut second).await);
        assert_eq!(a.json("inspect turns").await["waiters"][0]["mode"], "exclusive");
        let_go(second).await;
        rises(token(&mut third).await);
        let_go(third).await;
    }
    assert!(b.output("inspect turns").await.contains("is free"));
}

/// Only today's build enters beside another number of permits, and both then count every holder.
async fn permits_that_differ_still_bind_both(old: &Build, new: &Build) {
    let mut first = old.hold("pool --permits 2");
    token(&mut first).await;
    let mut second = new.hold("pool --permits 3");
    token(&mut second).await;
    for build in [old, new] {
        assert!(build.is_refused("pool").await && build.is_refused("pool --shared").await);
        let third = finish(&mut build.command("run pool --permits 2 --wait 0 -- true")).await;
        assert!(matches!(third.status, 64 | 75), "{third:?}");
    }
    let_go(first).await;
    let_go(second).await;
}

async fn a_minimum_hold_binds_the_other(a: &Build, b: &Build) {
    a.output("run kept --min-hold 10m -- true").await;
    assert!(b.is_refused("kept").await);
    assert_eq!(b.json("inspect kept").await["holders"][0]["state"], "lingering");
    b.output("release kept --force").await;
    a.output("run kept --wait 0 -- true").await;
}

async fn the_other_sees_a_lock_and_takes_it_away(a: &Build, b: &Build) {
    for (mode, shown, how) in [
        ("", "exclusive", "--force"),
        ("", "exclusive", "--force --now"),
        ("--shared", "shared", "--force"),
        ("--permits 3", "permits(3)", "--force --now"),
    ] {
        let mut holder = a.hold(&format!("seen {mode} --ttl 6s --label mine"));
        let fence = token(&mut holder).await;
        let listed = b.json("list").await;
        assert_eq!(listed.as_array().unwrap().len(), 1, "{listed}");
        for lock in [&listed[0], &b.json("inspect seen").await] {
            let seen = &lock["holders"][0];
            assert!(lock["key"] == "seen" && seen["fence"] == fence, "{lock}");
            assert!(seen["mode"] == shown && seen["state"] == "active", "{lock}");
            assert_eq!(seen["caller"]["label"], "mine");
            assert_eq!(seen["caller"]["process"], holder.child.id().unwrap());
        }

        // Waiting for a child closes its input, which would let the command end by itself.
        let _input = holder.child.stdin.take();
        assert!(b.output(&format!("release seen {how}")).await.contains("1 holder"));
        assert_eq!(holder.status().await, Some(LOST));
        let mut next = b.hold("seen");
        assert!(token(&mut next).await > fence);
        let_go(next).await;
    }
}

/// `a` is the first to use the store, so on PostgreSQL it creates the table.
async fn work_together(a: &Build, b: &Build) {
    a.output("run first -- true").await;
    for (a, b) in [(a, b), (b, a)] {
        they_exclude_each_other_and_take_turns(a, b).await;
        a_minimum_hold_binds_the_other(a, b).await;
        the_other_sees_a_lock_and_takes_it_away(a, b).await;
    }
}

#[tokio::test]
#[ignore = "needs the released lockctl: run scripts/compat.sh"]
async fn on_a_redis_that_the_released_build_used_first() {
    let server = RedisServer::start().await.unwrap();
    let [old, new] = Build::both(&server.url()).await;
    work_together(&old, &new).await;
    permits_that_differ_still_bind_both(&old, &new).await;
}

#[tokio::test]
#[ignore = "needs the released lockctl: run scripts/compat.sh"]
async fn on_a_redis_that_todays_build_used_first() {
    let server = RedisServer::start().await.unwrap();
    let [old, new] = Build::both(&server.url()).await;
    work_together(&new, &old).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs the released lockctl: run scripts/compat.sh"]
async fn on_a_table_that_the_released_build_created() {
    let server = lock_testkit::PostgresServer::start().await.unwrap();
    let [old, new] = Build::both(&server.url()).await;
    work_together(&old, &new).await;
    permits_that_differ_still_bind_both(&old, &new).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs the released lockctl: run scripts/compat.sh"]
async fn on_a_table_that_todays_build_created() {
    let server = lock_testkit::PostgresServer::start().await.unwrap();
    let [old, new] = Build::both(&server.url()).await;
    work_together(&new, &old).await;
}
