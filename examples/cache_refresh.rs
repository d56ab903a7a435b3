//! Readers share a cache, and a refresh has it alone, so no reader sees half of a refresh.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use lock_core::{LockError, distributed_lock};
use tokio::time::sleep;

/// Two entries that must be of one version.
static PRICES: AtomicU32 = AtomicU32::new(0);
static TAXES: AtomicU32 = AtomicU32::new(0);

#[distributed_lock(key = "catalog", shared)]
async fn read() -> Result<(u32, u32), LockError> {
    let prices = PRICES.load(SeqCst);
    sleep(Duration::from_millis(5)).await;
    Ok((prices, TAXES.load(SeqCst)))
}

#[distributed_lock(key = "catalog")]
async fn refresh(version: u32) -> Result<(), LockError> {
    PRICES.store(version, SeqCst);
    sleep(Duration::from_millis(5)).await;
    TAXES.store(version, SeqCst);
    Ok(())
}

/// The readers overlap without a pause. A waiting refresh holds back their next reads.
async fn read_until(name: &str, last: u32) -> Result<(), LockError> {
    loop {
        let (prices, taxes) = read().await?;
        println!("{name} read version {prices}");
        assert_eq!(prices, taxes);
        if prices == last {
            return Ok(());
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    lock_examples::manager().await?.install()?;
    let refreshes = async {
        for version in 1..=3 {
            refresh(version).await?;
            println!("refreshed to version {version}");
        }
        Ok(())
    };
    tokio::try_join!(read_until("reader A", 3), read_until("reader B", 3), refreshes).map(drop)
}

#[test]
fn runs() {
    main().unwrap();
}
