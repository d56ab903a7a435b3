//! The cost of joining, leaving and handing over, behind a queue of a given length.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::backend::{Acquisition, Claim};
use lock_core::{LockBackend, Mode};

use crate::driver::{Sample, runtime};

const LONG: Duration = Duration::from_mins(10);

/// In each cycle one waiter joins and leaves, one joins and stays, and the holder hands over.
pub(crate) fn churn(backend: impl LockBackend, waiters: usize, length: Duration) -> Sample {
    let key = format!("queue:{}", rand::random::<u64>());
    let claim = || Claim::new(&key, Mode::Exclusive, LONG).with_place(Some(LONG));
    runtime(true).block_on(async {
        let mut line: VecDeque<Claim> = (0..=waiters).map(|_| claim()).collect();
        for claim in &line {
            backend.acquire(claim).await.unwrap();
        }
        let (began, mut cycles) = (Instant::now(), 0);
        while began.elapsed() < length {
            let (leaver, stayer) = (claim(), claim());
            for joiner in [&leaver, &stayer] {
                assert!(matches!(
                    backend.acquire(joiner).await.unwrap(),
                    Acquisition::Queued { .. }
                ));
            }
            line.push_back(stayer);
            backend.release(&leaver).await.unwrap();
            backend.release(&line.pop_front().unwrap()).await.unwrap();
            cycles += 1;
        }
        let sample = Sample::since(began, cycles);
        join_all(line.iter().rev().map(|claim| backend.release(claim))).await;
        sample
    })
}
