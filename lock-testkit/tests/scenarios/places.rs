//! A store whose places lapse on time, and can be regained.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use lock_testkit::eventually;
use tokio::time::timeout;

use super::stalls::Line;
use super::steps::*;
use crate::distance::Site;
use crate::stalls::stall;

#[tokio::test(flavor = "multi_thread")]
async fn a_long_stall_within_a_raised_store_timeout_does_not_reorder_a_queue() {
    let line = Line::form(Some(Duration::from_secs(20))).await;
    stall(&line.site, Duration::from_secs(8)).await;
    line.regroups_in_order().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_that_froze_before_their_turn_cost_under_five_seconds_in_all() {
    let site = Site::start().await;
    let locks = site.distant().await;
    let holder = site.near.lock("k").acquire().await.unwrap();
    let count = 10 * scale();
    let queued = async |count| {
        let all = async || site.near.inspect("k").await.unwrap().waiters.len() == count;
        eventually("the waiters queue", all).await;
    };
    let mut frozen = pin!(join_all((0..count).map(|_| locks.lock("k").acquire())));
    let mut live = pin!(locks.lock("k").acquire());
    tokio::select! {
        ended = &mut frozen => panic!("they stopped waiting: {ended:?}"),
        () = async {
            queued(count).await;
            tokio::select! {
                ended = &mut live => panic!("it stopped waiting: {ended:?}"),
                () = queued(count + 1) => {}
            }
        } => {}
    }
    // Nobody polls `frozen` from here on.
    assert!(timeout(Duration::from_millis(2200), &mut live).await.is_err());
    holder.release().await.unwrap();
    drop(timeout(Duration::from_secs(5), live).await.expect("they held it up").unwrap());
}
