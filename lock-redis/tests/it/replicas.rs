//! Grants and renewals count only once replicas have them.

use lock_core::LossReason;
use lock_testkit::RedisReplicaPair;

use crate::support::{Admin, Occupant, Rig, TTL, cause, manager, newcomer, reason, until_waiting};

/// `guard` holds "k" from before the failover.
pub(crate) async fn outlives_a_failover(
    guard: lock_core::LockGuard,
    rival: &lock_core::LockManager,
) {
    crate::support::eventually("the new primary answers", async || {
        rival
            .lock("k")
            .try_acquire()
            .await
            .is_ok_and(|guard| guard.map(|_| panic!("two holders")).is_none())
    })
    .await;
    let fence = guard.fence();
    guard.release().await.unwrap();
    assert!(rival.lock("k").acquire().await.unwrap().fence() > fence);
}

#[tokio::test]
async fn a_lock_survives_a_failover_the_moment_it_is_granted() {
    let pair = RedisReplicaPair::start().await.unwrap();
    let guard = manager(&pair.url()).await.lock("k").acquire().await.unwrap();
    pair.primary().kill().unwrap();
    let promoted = manager(&pair.failover().await.unwrap().url()).await;
    assert!(promoted.lock("k").try_acquire().await.unwrap().is_none());
    assert!(promoted.lock("other").acquire().await.unwrap().fence() > guard.fence());
}

#[tokio::test]
async fn an_unconfirmed_grant_is_an_error_and_leaves_nothing() {
    let pair = RedisReplicaPair::start().await.unwrap();
    let locks = manager(&pair.url()).await;
    pair.replica().freeze().unwrap();
    let attempt = || locks.lock("k").try_acquire();
    let (first, second) = tokio::join!(attempt(), attempt());
    assert!(cause(first).contains("replicas") && cause(second).contains("replicas"));
    Admin(pair.primary().connection().await.unwrap()).until_empty().await;

    let unconfirmed = manager(&format!("{}&min_replicas=0", pair.url())).await;
    assert!(unconfirmed.lock("other").try_acquire().await.unwrap().is_some());
}

#[tokio::test]
async fn without_a_failover_grace_an_unconfirmed_renewal_does_not_extend_the_lease() {
    let pair = RedisReplicaPair::start().await.unwrap();
    let holder = Occupant::enter(manager(&pair.url()).await.lock("k").ttl(TTL)).await;
    pair.replica().freeze().unwrap();
    assert_eq!(reason(holder.loss().await), LossReason::Expired);
}

#[tokio::test]
async fn an_unconfirmed_hand_off_starts_no_body() {
    let pair = RedisReplicaPair::start().await.unwrap();
    let locks = manager(&pair.url()).await;
    let holder = locks.lock("k").acquire().await.unwrap();
    let waiter = tokio::spawn(locks.lock("k").run(|_| async { unreachable!("the body ran") }));
    until_waiting(&locks, "k", 1).await;
    // By then the waiter has subscribed and renewed its place, and would trust a hand-off.
    tokio::time::sleep(TTL).await;
    pair.replica().freeze().unwrap();
    holder.release().await.unwrap();
    assert!(cause(waiter.await.unwrap()).contains("replicas"));
}

#[tokio::test]
async fn locks_go_on_once_a_dead_replica_has_detached() {
    let pair = RedisReplicaPair::start().await.unwrap();
    let locks = manager(&pair.url()).await;
    pair.replica().kill().unwrap();
    locks.lock("k").run(|_| async {}).await.unwrap();
}

#[tokio::test]
async fn min_replicas_is_required_even_with_none_attached() {
    let rig = Rig::start().await;
    let locks = manager(&format!("{}&min_replicas=1", rig.server.url())).await;
    assert!(cause(locks.lock("k").acquire().await).contains("0 of the 1 replicas"));
}

/// Requires that `mishap` costs a short lease nothing, and that grants resume within 15 s.
pub(crate) async fn shrugs_off(url: &str, mishap: impl FnOnce()) {
    let locks = newcomer(url);
    let holder = Occupant::enter(locks.lock("k").ttl(TTL * 2)).await;
    mishap();
    let began = std::time::Instant::now();
    // The last try may have begun just before they resume.
    while locks.lock("{lock:k}other").run(|_| async {}).await.is_err() {
        assert!(began.elapsed().as_secs() < 15, "grants did not resume");
    }
    newcomer(url).lock("{lock:k}other").run(|_| async {}).await.unwrap();
    tokio::time::sleep(TTL * 4).await;
    assert!(holder.is_inside(), "a healthy lock was lost");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_dies_costs_no_lock() {
    let pair = RedisReplicaPair::start().await.unwrap();
    shrugs_off(&pair.url(), || pair.replica().kill().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_falls_silent_costs_no_lock() {
    let pair = RedisReplicaPair::start().await.unwrap();
    shrugs_off(&pair.url(), || pair.replica().freeze().unwrap()).await;
}
