//! `lock_any` and `skip_locked`.

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures_util::future::join_all;
use lock_core::{LockError, LossReason, distributed_lock};
use lock_testkit::{Call, Fault};
use tokio::time::{sleep, timeout};

use crate::probe::{Probe, lost, ms, secs};

const POOL: [&str; 3] = ["a", "b", "c"];

#[distributed_lock(any = POOL, lease = signer, name = "signers", label = "depth {depth}")]
async fn sign(depth: u32) -> Result<String, LockError> {
    let below = if depth == 0 { String::new() } else { Box::pin(sign(depth - 1)).await? };
    Ok(below + signer.key())
}

#[distributed_lock(keys = POOL, skip_locked, lease = lease)]
async fn sweep() -> Result<Vec<String>, LockError> {
    Ok(lease.keys())
}

#[tokio::test(start_paused = true)]
async fn the_attribute_chooses_and_nested_calls_reenter() {
    let (probe, locks) = Probe::start();
    let _rivals = (probe.store.hold("a").await, probe.store.hold("c").await);
    assert_eq!(locks.scope(sign(2)).await.unwrap(), "bbb");
    assert_eq!(locks.scope(locks.lock("b").run_fallible(|_| sweep())).await.unwrap(), ["b"]);
    probe.store.fail();
    assert!(locks.scope(sign(0)).await.unwrap_err().to_string().contains("\"signers\""));
    assert!(
        locks.lock_any([""; 0]).acquire().await.unwrap_err().to_string().contains("at least one")
    );
}

#[tokio::test(start_paused = true)]
async fn a_crowd_shares_a_pool_with_nobody_starved_however_calls_are_cancelled() {
    for seed in 0..20 {
        let ((probe, locks), in_use) = (Probe::start(), RefCell::new(BTreeSet::new()));
        probe.store.lag(ms(seed % 4));
        let caller = async |n: u64| {
            let mut random = fastrand::Rng::with_seed(seed * 100 + n);
            for _ in 0..10 {
                let _ = timeout(ms(random.u64(..20)), locks.lock_any(POOL).acquire()).await;
                let guard = locks.lock_any(POOL).wait(secs(2)).acquire().await.unwrap();
                assert!(in_use.borrow_mut().insert(guard.key().to_owned()), "seed {seed}");
                sleep(ms(random.u64(..10))).await;
                in_use.borrow_mut().remove(guard.key());
            }
        };
        join_all((0..12).map(caller)).await;
        locks.shutdown().await;
        sleep(secs(1)).await;
        assert!(probe.store.is_idle(), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_ends_a_wait_for_any_key() {
    let (probe, locks) = Probe::start();
    let rivals = join_all(POOL.map(|key| probe.store.hold(key))).await;
    let (waited, ()) = tokio::join!(locks.lock_any(POOL).acquire(), async {
        sleep(secs(3)).await;
        locks.shutdown().await;
    });
    drop(rivals);
    assert!(matches!(waited, Err(LockError::ShuttingDown { .. })) && probe.store.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_batch_stops_on_the_loss_of_one_key_and_keeps_none_on_a_failure() {
    let (probe, locks) = Probe::start();
    let batch = || locks.lock_all(POOL).skip_locked();
    let body = async |_| {
        probe.store.lose("b");
        sleep(secs(1)).await;
    };
    assert_eq!(lost(batch().run(body).await), (LossReason::Gone, false));
    probe.store.inject(Call::Acquire, Fault::Lag(ms(10)));
    assert!(timeout(ms(7), batch().acquire()).await.is_err());
    probe.store.inject(Call::Acquire, Fault::LoseReply);
    assert!(matches!(batch().acquire().await, Err(LockError::Backend { .. })));
    assert!(probe.store.is_idle());
}
