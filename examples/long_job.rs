//! A job that runs for three times its `ttl` while a rival waits. The watchdog keeps the lease.

use std::time::{Duration, Instant};

use lock_core::{LockError, distributed_lock};
use tokio::sync::oneshot;

#[distributed_lock(key = "report:{month}", ttl = 1, lease = lease)]
async fn build_report(month: u32, started: oneshot::Sender<()>) -> Result<Instant, LockError> {
    let _ = started.send(());
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(3) {
        let left = lease.remaining().as_millis();
        println!(
            "{:>4} ms in, lease left {left:>4} ms {}",
            began.elapsed().as_millis(),
            "#".repeat(left as usize / 25)
        );
        tokio::time::sleep(Duration::from_millis(125)).await;
    }
    Ok(Instant::now())
}

#[distributed_lock(key = "report:{month}", wait = "forever")]
async fn rival(month: u32) -> Result<Instant, LockError> {
    Ok(Instant::now())
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    lock_examples::manager().await?.install()?;
    let (started, running) = oneshot::channel();
    let (finished, entered) = tokio::try_join!(build_report(1, started), async {
        let _ = running.await;
        rival(1).await
    })?;
    assert!(entered >= finished);
    println!("The rival entered {:?} after the job finished.", entered - finished);
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
