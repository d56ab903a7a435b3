//! Three replicas fire the same short job a second apart, and it runs once.

use std::time::Duration;

use lock_core::{LockError, distributed_lock};

/// Without `min_hold`, the job would be over and its lock free before the second replica fired.
#[distributed_lock(key = "cron:invoices", min_hold = "10s", max_hold = "5m", on_busy = Ok(false))]
async fn send_invoices() -> Result<bool, LockError> {
    Ok(true)
}

async fn replica(late_by: u64) -> Result<u32, LockError> {
    tokio::time::sleep(Duration::from_secs(late_by)).await;
    let ran = send_invoices().await?;
    println!(
        "The replica that is {late_by} s late {}.",
        if ran { "ran the job" } else { "skipped it" }
    );
    Ok(ran.into())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    lock_examples::manager().await?.install()?;
    let (a, b, c) = tokio::try_join!(replica(0), replica(1), replica(2))?;
    // In a store, a run of this example in the last ten seconds counts too.
    assert!(a + b + c == 1 || lock_examples::url().is_some());
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
