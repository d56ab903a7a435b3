//! `check`: what the store is, what holds on it, and whether it grants.

use std::time::{Duration, Instant};

use lock_core::{LockError, LockManager};

use crate::args::StoreArgs;
use crate::failure::Failure;
use crate::report;
use crate::store::{self, Purpose};

/// The quickest of this many reads stands for the round trip.
const READS: usize = 5;

pub(crate) async fn check(store: &StoreArgs) -> Result<(), Failure> {
    let locks = store::connect(store, Purpose::Diagnosis).await?;
    // First, since it has a new store make what the description reads.
    let mut grants = locks.check().await;
    let described = match locks.describe().await {
        Ok(described) => described,
        Err(error) => return Err(grants.err().unwrap_or(error).into()),
    };
    report::print(&report::store(&described, round_trip(&locks).await))?;
    if let Err(LockError::Backend { source, .. }) = &grants
        && let Some(grace) = source.retry_after()
    {
        report::note(&format!("waiting {grace:.1?} for the end of the store's grace"));
        tokio::time::sleep(grace).await;
        grants = locks.check().await;
    }
    grants?;
    report::print("\na lock was granted and released\n")
}

async fn round_trip(locks: &LockManager) -> Option<Duration> {
    let mut times = Vec::new();
    for _ in 0..READS {
        let began = Instant::now();
        locks.inspect("lock-check").await.ok()?;
        times.push(began.elapsed());
    }
    times.into_iter().min()
}
