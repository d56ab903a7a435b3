//! No lock outlives its holder.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::{LockError, LockManager};
use lock_redis::RedisBackend;
use tokio::time::sleep;

use crate::child::{self, Child};
use crate::support::{LONG, Occupant, Rig, SOON, eventually, manager};

#[global_allocator]
static ALLOCATOR: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

#[tokio::test]
async fn a_call_dropped_while_its_grant_is_on_the_way_never_runs_and_frees_the_key() {
    let rig = Rig::start().await;
    rig.proxy.drop_replies();
    let call = tokio::spawn(rig.a.lock("k").run(|_| async { unreachable!("the body ran") }));
    eventually("Redis grants", async || rig.admin.has("k").await).await;
    call.abort();
    rig.proxy.heal();
    assert!(call.await.unwrap_err().is_cancelled());
    rig.b.lock("k").run(|_| async {}).await.unwrap();
}

#[tokio::test]
async fn an_acquire_that_arrives_after_its_own_clean_up_is_chased() {
    let rig = Rig::start().await;
    let before = rig.proxy.stats();
    rig.proxy.delay(Duration::from_millis(700));
    let call = tokio::spawn(rig.a.lock("k").acquire());
    rig.proxy.wait_until(|stats| stats.requests_received > before.requests_received).await;
    rig.proxy.heal();
    let sets = rig.admin.figure("cmdstat_set:calls=").await;
    call.abort();

    eventually("the late acquire lands", async || {
        rig.admin.figure("cmdstat_set:calls=").await > sets
    })
    .await;
    rig.admin.until_empty().await;
}

#[tokio::test]
async fn a_call_dropped_during_its_release_still_frees_the_key() {
    let rig = Rig::start().await;
    let guard = rig.a.lock("k").acquire().await.unwrap();
    rig.proxy.go_silent();
    let release = tokio::spawn(guard.release());
    rig.proxy.wait_until(|stats| stats.requests_dropped > 0).await;
    rig.proxy.heal();
    release.abort();
    rig.b.lock("k").run(|_| async {}).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn two_thousand_aborted_calls_leave_no_key_place_or_renewal() {
    let rig = Rig::start().await;
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..20 {
        let aborts = (0..100).map(|_| {
            let request = rig.b.lock(format!("k{}", random.u8(..40)));
            let request = if random.bool() { request.shared() } else { request };
            let call = tokio::spawn(request.run(|_| sleep(Duration::from_millis(1))));
            let pause = Duration::from_micros(random.u64(..2000));
            async move {
                sleep(pause).await;
                call.abort();
                drop(call.await);
            }
        });
        join_all(aborts).await;
    }
    // Leases are 300 s and nothing renews a released one, so an empty store proves both.
    rig.b.shutdown().await;
    rig.admin.until_empty().await;
}

#[tokio::test]
async fn an_acquire_whose_reply_is_lost_never_waits_on_itself() {
    let rig = Rig::start().await;
    rig.proxy.drop_replies();
    let call = tokio::spawn(rig.a.lock("k").wait(Duration::ZERO).run(|_| async { 7 }));
    eventually("Redis grants", async || rig.admin.has("k").await).await;
    rig.proxy.heal();
    rig.proxy.cut();
    assert_eq!(call.await.unwrap().unwrap(), 7);
    assert!(!rig.admin.has("k").await);
}

#[tokio::test]
async fn the_key_is_freed_however_the_body_ends() {
    let rig = Rig::start().await;
    let failed = rig.a.lock("k").run(|_| async { Err::<(), _>(LockError::NoManager) }).await;
    assert!(failed.unwrap().is_err() && !rig.admin.has("k").await);

    let panicked = tokio::spawn(rig.a.lock("k").run(|_| async { panic!("on purpose") })).await;
    assert!(panicked.unwrap_err().is_panic());
    rig.admin.until_empty().await;

    Occupant::enter(rig.a.lock("k")).await.abort();
    rig.admin.until_empty().await;
}

#[tokio::test]
async fn a_guard_dropped_just_before_the_process_ends_is_released() {
    if let Some(url) = child::role() {
        drop(manager(&url).await.lock("k").acquire().await.unwrap());
        return;
    }
    let rig = Rig::start().await;
    rig.proxy.delay(Duration::from_millis(30));
    Child::spawn(&rig.server.url_via(rig.proxy.address())).succeeds().await;
    assert!(!rig.admin.has("k").await);
}

#[tokio::test]
async fn keys_connections_and_memory_return_to_a_constant_after_many_keys() {
    if let Some(url) = child::role() {
        // A debug build on a busy machine needs longer than the default to send so many at once.
        let locks = LockManager::builder(RedisBackend::connect(&url).await.unwrap());
        let locks = locks.ttl(LONG).store_timeout(SOON).build();
        let idle = ALLOCATOR.allocated();
        let guards = join_all((0..20_000).map(|n| locks.lock(n.to_string()).acquire())).await;
        join_all(guards.into_iter().map(async |guard| guard.unwrap().release().await.unwrap()))
            .await;
        // The buffers of a connection keep their size. Anything kept for each key would be more.
        eventually("memory is returned", async || ALLOCATOR.allocated() < idle + 1_200_000).await;
        child::say("idle");
        return std::future::pending().await;
    }
    let rig = Rig::start().await;
    let mut child = Child::spawn(&rig.server.url_via(rig.proxy.address()));
    assert_eq!(child.hear().await, "idle");
    assert_eq!(rig.admin.ask::<u64>("DBSIZE").await, 2, "only the counter and the marker stay");
    assert!(rig.proxy.stats().connections_open <= 4, "one for each runtime of each client");
}
