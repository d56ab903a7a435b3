//! No lease can stop a write that is already on its way. A store that checks tokens can.

use lock_core::LockError;

/// In SQL this is `UPDATE … SET value = $1, fence = $2 WHERE id = $3 AND fence <= $2`.
#[derive(Default)]
struct FencedStore {
    value: &'static str,
    highest_fence: u64,
}

impl FencedStore {
    fn write(&mut self, value: &'static str, fence: u64) -> bool {
        let accepted = fence >= self.highest_fence;
        if accepted {
            *self = Self { value, highest_fence: fence };
        }
        println!("{value:?} with token {fence}: {}", if accepted { "accepted" } else { "refused" });
        accepted
    }
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let locks = lock_examples::manager().await?;
    let mut store = FencedStore::default();

    let stale = locks.lock("document:1").acquire().await?;
    // Stands for a process that freezes past its lease.
    locks.force_release_now("document:1").await?;

    let current = locks.lock("document:1").acquire().await?;
    assert!(store.write("the new holder's edit", current.fence()));
    assert!(!store.write("the frozen holder's late edit", stale.fence()));
    assert_eq!(store.value, "the new holder's edit");
    current.release().await
}

#[test]
fn runs() {
    main().unwrap();
}
