//! A lock is kept while its body runs.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use futures_util::future::join_all;
use lock_testkit::RedisServer;
use tokio::time::sleep;

use crate::child::{self, Child};
use crate::support::{Rig, TTL, eventually, manager, until_waiting};

/// Holds a lock for three leases beside a waiting rival. `fault` runs from just after the grant.
async fn survives(rig: &Rig, ttl: Duration, fault: impl Future<Output = ()>) {
    let call = rig.a.lock("k").ttl(ttl).run(|_| async {
        let rival = tokio::spawn(rig.b.lock("k").acquire());
        until_waiting(&rig.b, "k", 1).await;
        tokio::join!(sleep(ttl * 3), fault);
        assert!(!rival.is_finished(), "the rival entered or failed");
        Some(rival)
    });
    let rival = call.await.unwrap().unwrap();
    drop(rival.await.unwrap().unwrap());
}

/// Long enough to fail a renewal, with a second of the lease left for the retry.
const OUTAGE: Duration = Duration::from_millis(1400);
const OUTLASTING: Duration = Duration::from_secs(3);

#[tokio::test]
async fn a_refused_link_is_retried_within_the_lease() {
    let rig = Rig::start().await;
    survives(&rig, OUTLASTING, async {
        rig.proxy.refuse();
        sleep(OUTAGE).await;
        rig.proxy.heal();
    })
    .await;
}

#[tokio::test]
async fn a_half_open_connection_is_replaced_within_the_lease() {
    let rig = Rig::start().await;
    survives(&rig, OUTLASTING, async {
        rig.proxy.wait_until(|stats| stats.connections_open == 2).await;
        rig.proxy.go_silent();
        rig.proxy.wait_until(|stats| stats.requests_dropped > 0).await;
        rig.proxy.heal();
    })
    .await;
}

#[tokio::test]
async fn a_busy_server_is_retried_within_the_lease() {
    let rig = Rig::on(RedisServer::builder().config("lua-time-limit", 10)).await;
    survives(&rig, OUTLASTING, async {
        let spin = "local function now() local t = redis.call('TIME') return t[1] * 1e3 + t[2] / 1e3 end \
                    local stop = now() + ARGV[1] while now() < stop do end";
        let mut busy = redis::cmd("EVAL");
        busy.arg(spin).arg(0).arg(OUTAGE.as_millis() as u64);
        let mut connection = rig.server.connection().await.unwrap();
        connection.set_response_timeout(OUTAGE * 10);
        busy.exec_async(&mut connection).await.unwrap();
    })
    .await;
    assert!(rig.admin.figure("errorstat_BUSY:count=").await > 0);
}

/// Answers every command as a server does that is reading its data from disk.
fn loading_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().take(1000) {
            std::thread::spawn(move || {
                let mut parser = redis::Parser::new();
                while parser.parse_value(&client).is_ok()
                    && client.write_all(b"-LOADING dataset\r\n").is_ok()
                {}
            });
        }
    });
    address
}

#[tokio::test]
async fn a_loading_server_is_retried_within_the_lease() {
    let rig = Rig::start().await;
    survives(&rig, OUTLASTING, async {
        rig.proxy.set_upstream(loading_server());
        rig.proxy.cut();
        sleep(OUTAGE).await;
        rig.proxy.set_upstream(rig.server.address());
    })
    .await;
}

#[tokio::test]
async fn a_lock_is_kept_while_the_only_runtime_thread_is_blocked() {
    let rig = Rig::start().await;
    let call = rig.a.lock("k").ttl(TTL).run(|lease| async move {
        std::thread::sleep(TTL * 3);
        lease.is_held()
    });
    assert!(call.await.unwrap());
}

#[tokio::test]
async fn flushed_scripts_are_reloaded_unseen() {
    let rig = Rig::start().await;
    rig.admin.run("SCRIPT FLUSH").await;
    survives(&rig, TTL, async {
        for _ in 0..9 {
            rig.admin.run("SCRIPT FLUSH").await;
            sleep(TTL / 3).await;
        }
        rig.admin.run("SCRIPT FLUSH").await;
    })
    .await;
}

#[tokio::test]
async fn renewals_share_script_calls() {
    let rig = Rig::start().await;
    let guards =
        join_all((0..2000).map(|n| rig.b.lock(n.to_string()).ttl(TTL * 4).acquire())).await;
    let before = rig.admin.script_calls().await;
    eventually("all are renewed", async || {
        rig.admin.figure("cmdstat_pexpire:calls=").await >= 2000
    })
    .await;
    assert!(rig.admin.script_calls().await - before <= 2000 / 20);
    assert!(guards.iter().all(|guard| guard.as_ref().unwrap().is_held()));
}

#[tokio::test]
async fn a_clients_wall_clock_has_no_effect() {
    if let Some(url) = child::role() {
        let call = manager(&url).await.lock("k").ttl(TTL).run(|lease| async move {
            child::say(lease.fence());
            sleep(TTL * 2).await;
        });
        return call.await.unwrap();
    }
    if std::process::Command::new("faketime").arg("--version").output().is_err() {
        assert!(std::env::var("CI").is_err(), "faketime is not installed");
        return drop(writeln!(std::io::stderr(), "NOT RUN: the wall-clock test needs faketime"));
    }
    let rig = Rig::start().await;
    // A year ahead, and a further minute at each reading.
    let mut skewed = tokio::process::Command::new("faketime");
    skewed
        .args(["-m", "--exclude-monotonic", "-f", "+1y i60"])
        .arg(std::env::current_exe().unwrap());
    let mut child = Child::spawn_with(skewed, &rig.server.url());
    let fence: u64 = child.hear().await.parse().unwrap();
    assert!(rig.b.inspect("k").await.unwrap().holders[0].age.unwrap() < TTL * 10);
    let next = rig.b.lock("k").acquire().await.unwrap();
    child.succeeds().await;
    assert!(
        next.fence() > fence && next.fence() - fence < 60_000_000,
        "tokens follow the server's clock"
    );
}
