//! Waiters are woken, and fall back on a timer.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::LockManager;
use rustix::process::Signal;

use crate::child::{self, Child};
use crate::support::{Rig, eventually, manager, until_waiting};

/// Releases just as the rival first asks, and gives the most script calls that a round took.
async fn race_release_and_acquire(rig: &Rig, a: &LockManager, b: &LockManager, rounds: u64) -> u64 {
    let mut most = 0;
    for round in 0..rounds {
        let holder = a.lock("k").acquire().await.unwrap();
        let before = rig.admin.script_calls().await;
        let release = async {
            for _ in 0..round % 7 {
                tokio::task::yield_now().await;
            }
            holder.release().await
        };
        tokio::try_join!(b.lock("k").run(|_| async {}), release).unwrap();
        most = most.max(rig.admin.script_calls().await - before);
    }
    most
}

async fn until_subscribed(rig: &Rig) {
    eventually("a subscription", async || rig.admin.figure("pubsub_channels:").await > 0).await;
}

#[tokio::test]
async fn a_release_as_the_waiter_first_asks_is_never_missed() {
    let rig = Rig::start().await;
    let holder = rig.a.lock("k").acquire().await.unwrap();
    let waiter = tokio::spawn(rig.b.lock("k").run(|_| async {}));
    until_subscribed(&rig).await;
    holder.release().await.unwrap();
    waiter.await.unwrap().unwrap();
    // One acquire and two releases. A missed wake-up would show as a second acquire.
    assert_eq!(race_release_and_acquire(&rig, &rig.a, &rig.b, 200).await, 3);
}

#[tokio::test]
async fn waiters_enter_when_wake_ups_are_cut_off() {
    let rig = Rig::start().await;
    // The waiter subscribes, but the holder may not publish.
    rig.admin.run("ACL SETUSER mute on >mute ~* +@all -publish").await;
    let mute = manager(&rig.server.url().replace("redis://", "redis://mute:mute@")).await;
    assert!(race_release_and_acquire(&rig, &mute, &rig.b, 14).await <= 6);
}

#[tokio::test]
async fn a_broken_subscription_is_replaced() {
    let rig = Rig::start().await;
    let holder = rig.a.lock("k").acquire().await.unwrap();
    let waiter = tokio::spawn(rig.b.lock("k").run(|_| async {}));
    until_subscribed(&rig).await;
    rig.admin.run("CLIENT KILL TYPE pubsub").await;
    until_subscribed(&rig).await;
    holder.release().await.unwrap();
    waiter.await.unwrap().unwrap();
}

async fn a_live_waiter_passes_twenty(signal: Signal) {
    if let Some(url) = child::role() {
        let locks = manager(&url).await;
        join_all((0..20).map(|_| locks.lock("k").acquire())).await;
        return;
    }
    let rig = Rig::start().await;
    let holder = rig.a.lock("k").acquire().await.unwrap();
    let dead = Child::spawn(&rig.server.url());
    until_waiting(&rig.b, "k", 20).await;
    dead.signal(signal);
    // A process that is dead has no subscription. One that is frozen shows only by its silence.
    match signal == Signal::KILL {
        true => {
            eventually("it is gone", async || rig.admin.figure("pubsub_channels:").await == 0).await
        }
        false => tokio::time::sleep(Duration::from_secs(2)).await,
    }
    holder.release().await.unwrap();
    rig.b.lock("k").run(|_| async {}).await.unwrap();
    assert_eq!(rig.admin.keys().await, [""; 0]);
}

#[tokio::test]
async fn killed_waiters_cost_one_short_delay() {
    a_live_waiter_passes_twenty(Signal::KILL).await;
}

#[tokio::test]
async fn frozen_waiters_cost_one_short_delay() {
    a_live_waiter_passes_twenty(Signal::STOP).await;
}

#[tokio::test]
async fn waiting_five_seconds_takes_a_handful_of_calls() {
    let rig = Rig::start().await;
    rig.admin.run("SET lock:k foreign").await;
    let before = rig.admin.script_calls().await;
    assert!(rig.b.lock("k").wait(Duration::from_secs(5)).acquire().await.unwrap_err().is_busy());
    let calls = rig.admin.script_calls().await - before;
    assert!(calls <= 13, "{calls} calls");
    assert_eq!(rig.admin.keys().await, ["lock:k"]);
}

#[tokio::test]
async fn connections_and_subscriptions_do_not_grow_with_keys_or_waiters() {
    let rig = Rig::start().await;
    let keys: Vec<String> = (0..100).map(|n| n.to_string()).collect();
    let holder = rig.b.lock_all(&keys).acquire().await.unwrap();
    let waiters: Vec<_> = keys
        .iter()
        .cycle()
        .take(500)
        .map(|key| tokio::spawn(rig.a.lock(key).run(|_| async {})))
        .collect();
    until_waiting(&rig.b, "99", 5).await;
    until_subscribed(&rig).await;
    holder.release().await.unwrap();
    for waiter in waiters {
        waiter.await.unwrap().unwrap();
    }
    assert_eq!(rig.admin.figure("pubsub_channels:").await, 1);
    assert!(
        rig.proxy.stats().connections_open <= 3,
        "the caller's, its subscription and the watchdog's"
    );
}

#[tokio::test]
async fn a_lock_that_is_handed_over_has_a_full_lease() {
    let rig = Rig::start().await;
    // A waiter that asks again, as it does until it has subscribed, gets its lease by asking.
    eventually("a waiter starts on a hand-off", async || {
        let holder = rig.a.lock("k").acquire().await.unwrap();
        let release = async {
            until_waiting(&rig.a, "k", 1).await;
            let before = rig.admin.script_calls().await;
            holder.release().await.unwrap();
            before
        };
        let (guard, before) = tokio::join!(rig.b.lock("k").acquire(), release);
        let guard = guard.unwrap();
        assert!(guard.lease().remaining() > Duration::from_secs(200));
        assert!(rig.admin.ask::<i64>("PTTL lock:k").await > 200_000);
        let only_the_release = rig.admin.script_calls().await == before + 1;
        guard.release().await.unwrap();
        only_the_release
    })
    .await;
}

#[tokio::test]
async fn a_lone_call_is_two_round_trips() {
    let rig = Rig::start().await;
    let before = rig.proxy.stats().requests_forwarded;
    for _ in 0..100 {
        rig.a.lock("k").run(|_| async {}).await.unwrap();
    }
    // The watchdog may patrol meanwhile, on a connection of its own.
    let requests = rig.proxy.stats().requests_forwarded - before;
    assert!((199..220).contains(&requests), "{requests}");
}
