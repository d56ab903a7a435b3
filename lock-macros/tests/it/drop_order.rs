use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use lock_core::{self as core_path, Lease, distributed_lock};
use tokio::time::timeout;

use crate::{Locked, with_store};

#[path = "../edition2021/src/twins.rs"]
#[allow(unreachable_pub)]
mod twins;

/// Checks the locked function against its twin, and returns the order that they share.
fn shared_order([plain, locked]: [Vec<(&'static str, bool)>; 2]) -> Vec<&'static str> {
    let order: Vec<_> = plain.iter().map(|(name, _)| *name).collect();
    let under_the_lock: Vec<_> = order.iter().map(|name| (*name, true)).collect();
    assert_eq!(locked, under_the_lock);
    order
}

#[tokio::test(start_paused = true)]
async fn values_drop_as_in_a_plain_twin_and_before_the_release() {
    with_store(async |store| {
        let is_locked = || store.is_locked("twin:7");
        let old = shared_order(lock_macros_edition2021::drop_orders(&is_locked, false).await);
        let new = shared_order(twins::drop_orders(&is_locked, false).await);
        assert_eq!(old[..4], ["replaced", "local", "temporary", "replacement"]);
        assert_eq!(new[..4], ["replaced", "temporary", "local", "replacement"]);
        assert!(!is_locked());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_drops_them_the_same_way() {
    with_store(async |store| {
        let is_locked = || store.is_locked("twin:7");
        let old = shared_order(lock_macros_edition2021::drop_orders(&is_locked, true).await);
        let new = shared_order(twins::drop_orders(&is_locked, true).await);
        assert_eq!((old.len(), new.len()), (12, 12));
    })
    .await;
}

/// The store hears of a cancelled call's release only later, so this asks the lease instead.
#[tokio::test(start_paused = true)]
async fn a_cancelled_body_is_dropped_while_its_lease_holds() {
    struct Witness<'a>(Lease, &'a Cell<Option<bool>>);
    impl Drop for Witness<'_> {
        fn drop(&mut self) {
            self.1.set(Some(self.0.is_held()));
        }
    }
    #[distributed_lock(key = "k", lease = lease)]
    async fn hang(was_held: &Cell<Option<bool>>) -> Locked {
        let _witness = Witness(lease, was_held);
        pending().await
    }

    with_store(async |_| {
        let was_held = Cell::new(None);
        timeout(Duration::from_secs(1), hang(&was_held)).await.unwrap_err();
        assert_eq!(was_held.get(), Some(true));
    })
    .await;
}
