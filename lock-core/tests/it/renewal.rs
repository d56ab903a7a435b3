//! A lease is kept for as long as its body runs.

use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::backend::{
    Acquisition, BatchLimits, Batcher, Capabilities, Claim, Release, Renewal, async_trait,
};
use lock_core::{BackendError, LockBackend, LockGuard, LockManager};
use lock_testkit::{Call, Fault, MemoryBackend};
use tokio::time::{Instant, sleep};

use crate::probe::{Mishap, Probe, ms, secs};

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_at_each_third_of_its_ttl() {
    for ttl in [ms(50), secs(30), secs(30 * 24 * 3600)] {
        let (probe, locks) = Probe::start();
        locks.lock("k").ttl(ttl).run(|_| sleep(ttl * 10)).await.unwrap();
        let renewals = probe.count(Call::Renew);
        assert!((29..=42).contains(&renewals), "{renewals} renewals of {ttl:?}");
        assert!(probe.store.is_idle());
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_hold_costs_two_calls() {
    let (probe, locks) = Probe::start();
    locks.lock("k").run(|_| sleep(secs(9))).await.unwrap();
    sleep(secs(100)).await;
    assert_eq!(
        [Call::Acquire, Call::Renew, Call::Release].map(|call| probe.count(call)),
        [1, 0, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_shorter_than_the_lease_is_survived() {
    for fault in [Fault::Fail, Fault::Hang, Fault::LoseReply, Fault::Lag(secs(8))] {
        let (probe, locks) = Probe::start();
        let body = |_| async {
            probe.store.inject(Call::Renew, fault);
            sleep(secs(28)).await;
            probe.store.heal();
            sleep(secs(62)).await;
            probe.store.is_locked("k")
        };
        assert!(locks.lock("k").run(body).await.unwrap(), "{fault:?}");
        assert!(probe.count(Call::Renew) < 80, "{fault:?} made the watchdog spin");
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_vanishes_is_sent_again() {
    for ttl in [ms(600), secs(3), secs(30)] {
        let (probe, locks) = Probe::start();
        probe.next(Call::Renew, Mishap::Vanishes);
        locks.lock("k").ttl(ttl).run(|_| sleep(ttl * 3)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_handed_over_lock_survives_the_loss_of_its_first_renewal() {
    let (probe, locks) = Probe::start();
    let rival = probe.store.hold("k").await;
    probe.next(Call::Renew, Mishap::Vanishes);
    let leave = async {
        sleep(ms(900)).await;
        drop(rival);
    };
    tokio::join!(locks.lock("k").run(|_| sleep(secs(60))), leave).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn validity_counts_from_when_the_request_was_sent() {
    let (probe, locks) = Probe::start();
    probe.next(Call::Acquire, Mishap::AnswersAfter(ms(900)));
    probe.next(Call::Renew, Mishap::AnswersAfter(secs(2)));
    let guard = locks.lock("k").acquire().await.unwrap();
    assert!(guard.lease().remaining() < secs(30) - ms(900));
    sleep(ms(11_200)).await;
    assert!((secs(27)..secs(28)).contains(&guard.lease().remaining()));
}

#[tokio::test(start_paused = true)]
async fn more_holds_than_one_round_are_all_renewed() {
    let (probe, locks) = Probe::start();
    probe.store.inject(Call::Renew, Fault::Lag(ms(50)));
    let calls = (0..3000).map(|n| tokio::spawn(locks.lock(n.to_string()).run(|_| sleep(secs(45)))));
    assert!(try_join_all(calls).await.unwrap().iter().all(Result::is_ok));
}

/// Renews 25,000 leases a second, in order of arrival, and never those of keys that begin `dead`.
struct Slow {
    store: MemoryBackend,
    queue: Batcher<(), ()>,
}

impl Slow {
    fn manager() -> LockManager {
        let queue = Batcher::spawn(BatchLimits::new(500, 1), |calls| async {
            sleep(ms(20)).await;
            calls
        });
        let locks = LockManager::builder(Self { store: MemoryBackend::virtual_time(), queue });
        locks.store_timeout(secs(3)).build()
    }
}

#[async_trait]
impl LockBackend for Slow {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        self.store.acquire(claim).await
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        if claim.key().starts_with("dead") {
            std::future::pending::<()>().await;
        }
        self.queue.call(()).await?;
        self.store.renew(claim).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.store.release(claim).await
    }

    fn capabilities(&self) -> Capabilities {
        self.store.capabilities()
    }
}

async fn take(locks: &LockManager, name: &str, count: usize, ttl: Duration) -> Vec<LockGuard> {
    let mut guards = Vec::new();
    for n in 0..count {
        guards.push(locks.lock(format!("{name}{n}")).ttl(ttl).acquire().await.unwrap());
    }
    guards
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_renewals_that_takes_longer_than_their_patience_costs_no_lock() {
    let locks = Slow::manager();
    let burst = take(&locks, "long", 100_000, secs(30)).await;
    sleep(secs(9)).await;
    let short = take(&locks, "short", 10, secs(3)).await;
    sleep(secs(7)).await;
    assert!(burst.iter().all(|guard| guard.lease().remaining() > secs(20)));
    assert!(short.iter().all(LockGuard::is_held));
}

#[tokio::test(start_paused = true)]
async fn renewals_that_hang_hold_up_no_others() {
    let locks = Slow::manager();
    let _dead = take(&locks, "dead", 40_000, secs(30)).await;
    let healthy = take(&locks, "healthy", 10, ms(600)).await;
    sleep(secs(11)).await;
    assert!(healthy.iter().all(LockGuard::is_held));
}

#[tokio::test(start_paused = true)]
async fn a_failed_release_keeps_the_result_and_is_finished_later() {
    for fault in [Fault::Fail, Fault::Hang, Fault::LoseReply] {
        let (probe, locks) = Probe::start();
        probe.store.inject(Call::Release, fault);
        let began = Instant::now();
        assert_eq!(locks.lock("a").run(|_| async { 7 }).await.unwrap(), 7);
        locks.lock("b").acquire().await.unwrap().release().await.unwrap();
        assert!(began.elapsed() < secs(6));
        probe.store.heal();
        sleep(ms(1100)).await;
        assert!(probe.store.is_idle(), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_repeated_after_a_lost_reply_is_no_loss() {
    let store = MemoryBackend::virtual_time();
    let probe = Probe::over(store.clone()).after_call(move |_| store.heal());
    let body = |_| async { probe.store.inject(Call::Release, Fault::LoseReply) };
    LockManager::new(probe.clone()).lock("k").run(body).await.unwrap();
    assert_eq!(probe.count(Call::Release), 2);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_outlasts_its_patience_still_counts() {
    let (probe, locks) = Probe::start();
    let guard = locks.lock("k").ttl(secs(1)).acquire().await.unwrap();
    probe.store.inject(Call::Renew, Fault::Lag(ms(320)));
    sleep(secs(10)).await;
    assert!(guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn late_grants_start_no_more_patrols_than_the_clock_does() {
    let probe = Probe::over(MemoryBackend::virtual_time()).patrolled();
    let locks = LockManager::new(probe.clone());
    let calls = (0..40).map(|n| {
        probe.next(Call::Acquire, Mishap::AnswersAfter(ms(600 + n * 10)));
        locks.lock(n.to_string()).acquire()
    });
    let _guards = try_join_all(calls).await.unwrap();
    sleep(secs(2)).await;
    assert!((4..=6).contains(&probe.patrols()), "{} patrols", probe.patrols());
}
