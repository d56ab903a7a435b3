//! Transfers in both directions lock both accounts, in any order, without deadlock.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use lock_core::{LockError, distributed_lock};

static BALANCES: [AtomicI64; 2] = [AtomicI64::new(1000), AtomicI64::new(1000)];

#[distributed_lock(keys = ["account:{from}", "account:{to}"])]
async fn transfer(from: usize, to: usize, amount: i64) -> Result<(), LockError> {
    let (debited, credited) = (BALANCES[from].load(SeqCst), BALANCES[to].load(SeqCst));
    tokio::task::yield_now().await;
    BALANCES[from].store(debited - amount, SeqCst);
    BALANCES[to].store(credited + amount, SeqCst);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    lock_examples::manager().await?.install()?;
    for _ in 0..50 {
        tokio::try_join!(transfer(0, 1, 10), transfer(1, 0, 7))?;
    }
    let balances = BALANCES.each_ref().map(|balance| balance.load(SeqCst));
    println!("After 100 crossing transfers: {balances:?}");
    assert_eq!(balances, [850, 1150]);
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
