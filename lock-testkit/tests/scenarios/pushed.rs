//! A store that notifies its waiters.

use std::time::{Duration, Instant};

use lock_testkit::eventually;
use tokio::time::sleep;

use super::steps::*;
use crate::distance::Site;

#[tokio::test(flavor = "multi_thread")]
async fn a_hand_off_gives_nearly_the_whole_ttl_without_a_further_request() {
    const HELD_BACK: Duration = Duration::from_secs(2);
    let site = Site::start().await;
    let locks = site.distant().await;
    // The first hand-offs may come before the waiter's backend listens for them.
    eventually("a body starts on the notice alone", async || {
        let holder = site.near.lock("k").acquire().await.unwrap();
        let waiter = tokio::spawn(locks.lock("k").acquire());
        eventually("it queues", async || !site.near.inspect("k").await.unwrap().waiters.is_empty())
            .await;
        site.proxy.delay(HELD_BACK);
        site.proxy.delay_replies(Duration::ZERO);
        let held_back_from = Instant::now();
        holder.release().await.unwrap();
        let guard = tokio::select! {
            guard = waiter => guard.unwrap().unwrap(),
            never = async {
                sleep(HELD_BACK / 2).await;
                site.proxy.heal();
                std::future::pending().await
            } => never,
        };
        let (unaided, left) = (held_back_from.elapsed() < HELD_BACK, guard.lease().remaining());
        site.proxy.heal();
        assert!(left > DEFAULT_TTL * 5 / 6, "the body started with {left:?} left");
        guard.release().await.unwrap();
        unaided
    })
    .await;
}
