//! Which manager an annotated call uses.

use lock_core::{LockError, distributed_lock};
use lock_testkit::MemoryBackend;

#[distributed_lock(key = "{key}")]
async fn implicit(key: &str) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "given", manager = locks)]
async fn explicit(locks: &lock_core::LockManager) -> Result<(), LockError> {
    Ok(())
}

/// One test, because the process's manager cannot be taken back.
#[tokio::test]
async fn the_nearest_manager_wins() {
    let [process, runtime, scoped, given] = std::array::from_fn(|_| MemoryBackend::new());
    assert!(matches!(implicit("none").await, Err(LockError::NoManager)));

    process.manager().install().unwrap();
    assert!(given.manager().install().is_err());
    implicit("before").await.unwrap();

    let installed = runtime.manager().install_for_runtime().unwrap();
    assert!(given.manager().install_for_runtime().is_err());
    implicit("runtime").await.unwrap();
    let elsewhere = || crate::threads::runtime().block_on(implicit("elsewhere"));
    std::thread::spawn(elsewhere).join().unwrap().unwrap();

    let inside = async {
        implicit("scoped").await.unwrap();
        explicit(&given.manager()).await.unwrap();
        tokio::spawn(implicit("spawned")).await.unwrap().unwrap();
    };
    scoped.manager().scope(inside).await;
    drop(installed);
    implicit("after").await.unwrap();

    assert_eq!(process.locked_keys(), ["before", "elsewhere", "after"]);
    assert_eq!(runtime.locked_keys(), ["runtime", "spawned"]);
    assert_eq!(scoped.locked_keys(), ["scoped"]);
    assert_eq!(given.locked_keys(), ["given"]);
}

#[test]
fn installing_for_a_runtime_needs_one() {
    let result = MemoryBackend::new().manager().install_for_runtime();
    assert!(matches!(result, Err(LockError::Invalid { .. })));
}
