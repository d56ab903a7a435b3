//! A guard dropped at the end of `main` is released before the process ends.

use std::process::Command;
use std::time::Duration;

use lock_core::backend::{Acquisition, Claim, Release, Renewal, async_trait};
use lock_core::{BackendError, LockBackend, LockManager};

const CHILD: &str = "LOCK_TEST_EXITING_CHILD";

struct SlowToRelease;

#[async_trait]
impl LockBackend for SlowToRelease {
    async fn acquire(&self, _: &Claim) -> Result<Acquisition, BackendError> {
        Ok(Acquisition::Granted { fence: 1 })
    }

    async fn renew(&self, _: &Claim) -> Result<Renewal, BackendError> {
        Ok(Renewal::Renewed)
    }

    async fn release(&self, _: &Claim) -> Result<Release, BackendError> {
        tokio::time::sleep(Duration::from_millis(100)).await;
        println!("released");
        Ok(Release::Released)
    }
}

#[tokio::main]
async fn main() {
    if std::env::var_os(CHILD).is_some() {
        let _guard = LockManager::new(SlowToRelease).lock("k").acquire().await.unwrap();
        return;
    }
    let child = Command::new(std::env::current_exe().unwrap()).env(CHILD, "1").output().unwrap();
    assert!(child.status.success(), "{child:?}");
    assert_eq!(String::from_utf8_lossy(&child.stdout).trim(), "released");
    println!("test a_guard_dropped_at_the_end_of_main_is_released ... ok");
}
