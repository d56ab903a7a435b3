//! What holders and waiters do when a backend reports that its store may have lost data.

use std::pin::pin;

use lock_core::LossReason::{Expired, Gone};
use lock_core::backend::{Acquisition, Claim, Doubt, Release, Renewal, async_trait};
use lock_core::{BackendError, LockBackend, LockError, LockManager};
use lock_testkit::{Call, MemoryBackend};
use tokio::time::{Instant, sleep};

use crate::probe::{Mishap, Probe, ms, secs, stays_pending};

#[tokio::test(start_paused = true)]
async fn known_loss_ends_the_chosen_holds_at_once_even_during_a_renewal_that_hangs() {
    let (probe, locks) = Probe::start();
    let (lost, kept) =
        tokio::try_join!(locks.lock("lost").acquire(), locks.lock("kept").acquire()).unwrap();
    probe.store.hang();
    sleep(secs(11)).await;
    probe.notices.doubt(Doubt::Lost, |key| key == "lost");
    assert_eq!((lost.lease().loss(), kept.lease().loss()), (Some(Gone), None));
}

#[tokio::test(start_paused = true)]
async fn a_doubted_hold_ends_unless_a_later_renewal_confirms_it() {
    for renew in [true, false] {
        let (probe, locks) = Probe::start();
        let guard = locks.lock("k").renew(renew).acquire().await.unwrap();
        probe.notices.doubt(Doubt::ConfirmWithin(secs(1)), |_| true);
        sleep(secs(5)).await;
        assert!(guard.lease().remaining() > secs(20));

        probe.store.fail();
        let began = Instant::now();
        probe.notices.doubt(Doubt::ConfirmWithin(secs(1)), |_| true);
        assert_eq!(guard.lost().await, Expired);
        assert!(began.elapsed() < ms(1005));
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_from_before_a_doubt_neither_answers_it_nor_holds_up_the_answer() {
    for (second, survives) in [(Some(Mishap::Vanishes), false), (None, true)] {
        let (probe, locks) = Probe::start();
        let guard = locks.lock("k").acquire().await.unwrap();
        probe.next(Call::Renew, Mishap::AnswersAfter(if survives { secs(2) } else { ms(200) }));
        second.into_iter().for_each(|mishap| probe.next(Call::Renew, mishap));
        sleep(ms(10_100)).await;
        probe.notices.doubt(Doubt::ConfirmWithin(secs(1)), |_| true);
        sleep(secs(5)).await;
        assert_eq!(guard.is_held(), survives);
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_crossed_with_the_news_must_be_confirmed_too() {
    let (probe, locks) = Probe::start();
    probe.next(Call::Acquire, Mishap::AnswersAfter(ms(200)));
    let mut acquire = pin!(locks.lock("k").acquire());
    stays_pending(acquire.as_mut(), ms(100)).await;
    probe.notices.doubt(Doubt::Lost, |_| true);
    probe.store.hang();
    let guard = acquire.await.unwrap();
    sleep(secs(1)).await;
    assert!(!guard.is_held());
}

/// Grants nothing until the given time.
struct InGrace(MemoryBackend, Instant);

#[async_trait]
impl LockBackend for InGrace {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        match self.1.saturating_duration_since(Instant::now()) {
            left if left.is_zero() => self.0.acquire(claim).await,
            left => Err(BackendError::unavailable("in its grace").with_retry_after(left)),
        }
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        self.0.renew(claim).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.0.release(claim).await
    }

    fn capabilities(&self) -> lock_core::backend::Capabilities {
        self.0.capabilities()
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_sits_out_a_grace_that_fits_its_wait_or_the_store_timeout() {
    for (grace, wait, granted) in [(10, 30, true), (2, 0, true), (10, 5, false)] {
        let began = Instant::now();
        let locks = LockManager::new(InGrace(MemoryBackend::virtual_time(), began + secs(grace)));
        let result = locks.lock_all(["a", "b"]).wait(secs(wait)).acquire().await;
        assert_eq!(result.is_ok(), granted);
        if !granted {
            assert!(matches!(result, Err(LockError::Backend { .. })) && began.elapsed() < secs(1));
        }
    }
}
