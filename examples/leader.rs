//! Two candidates, one leader at a time. A deposed leader stands again.

use std::time::Duration;

use lock_core::{Campaign, LockError};

async fn until_leading(name: &str, seat: &Campaign) -> Result<(), LockError> {
    while !seat.changed().await? {}
    println!("{name} leads, with token {:?}.", seat.lease().map(|term| term.fence()));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let locks = lock_examples::manager().await?;
    let stand = || locks.lock("scheduler").ttl(Duration::from_secs(2)).campaign();
    let first = stand();
    until_leading("The first", &first).await?;
    let second = stand();
    while locks.inspect("scheduler").await?.waiters.is_empty() {
        tokio::task::yield_now().await;
    }

    println!("Forcing the leader out.");
    locks.force_release("scheduler").await?;
    until_leading("The second", &second).await?;
    assert!(!first.is_leader());

    println!("The second resigns.");
    second.resign().await;
    until_leading("The first", &first).await?;

    locks.shutdown().await;
    assert!(!first.is_leader());
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
