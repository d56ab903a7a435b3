//! A service and its unit tests. Run them with `cargo test --example payment_service`.
//!
//! `payment_sqlx` keeps the payments in PostgreSQL, and fences its writes.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_core::{LockError, distributed_lock};

#[derive(Debug)]
enum PaymentError {
    AlreadyPaid,
    Lock(LockError),
}

impl From<LockError> for PaymentError {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

#[derive(Default)]
struct Payments {
    paid: Mutex<HashSet<u64>>,
    gateway_calls: AtomicU32,
}

impl Payments {
    /// A charge that has begun is recorded even if its client goes away or its lock is lost, so a
    /// retry finds it. Such a body outlives its caller, and must own what it uses.
    #[distributed_lock(key = "order:{order}", ttl = 10, wait = 90, on_drop = finish, on_lost = finish)]
    async fn pay(self: Arc<Self>, order: u64, gateway_takes: Duration) -> Result<(), PaymentError> {
        if self.paid.lock().unwrap().contains(&order) {
            return Err(PaymentError::AlreadyPaid);
        }
        self.gateway_calls.fetch_add(1, Ordering::Relaxed);
        tokio::time::sleep(gateway_takes).await;
        self.paid.lock().unwrap().insert(order);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    lock_examples::manager().await?.install()?;
    let payments = Arc::<Payments>::default();
    let click = || payments.clone().pay(7, Duration::from_millis(50));
    for result in <[_; 2]>::from(tokio::join!(click(), click())) {
        match result {
            Ok(()) => println!("Charged."),
            Err(PaymentError::AlreadyPaid) => println!("Already paid."),
            Err(PaymentError::Lock(error)) => return Err(error),
        }
    }
    Ok(())
}

/// On virtual time, so these minutes pass at once.
#[cfg(test)]
mod tests {
    use lock_testkit::MemoryBackend;

    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    #[tokio::test(start_paused = true)]
    async fn a_double_click_charges_once() {
        let locks = MemoryBackend::virtual_time();
        let _installed = locks.install();
        let payments = Arc::<Payments>::default();
        let results =
            tokio::join!(payments.clone().pay(7, MINUTE), payments.clone().pay(7, MINUTE));
        assert!(matches!(results, (Ok(()), Err(PaymentError::AlreadyPaid))));
        assert_eq!(locks.locked_keys(), ["order:7", "order:7"]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_order_held_elsewhere_is_busy() {
        let locks = MemoryBackend::virtual_time();
        let _installed = locks.install();
        let _rival = locks.hold("order:7").await;
        let result = Arc::<Payments>::default().pay(7, MINUTE).await;
        assert!(matches!(result, Err(PaymentError::Lock(LockError::Busy { .. }))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_disconnects_and_retries_is_charged_once() {
        let _installed = MemoryBackend::virtual_time().install();
        let payments = Arc::<Payments>::default();
        assert!(tokio::time::timeout(MINUTE / 2, payments.clone().pay(7, MINUTE)).await.is_err());
        assert!(matches!(payments.clone().pay(7, MINUTE).await, Err(PaymentError::AlreadyPaid)));
        assert_eq!(payments.gateway_calls.load(Ordering::Relaxed), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_charge_whose_lock_is_lost_is_still_recorded() {
        let locks = MemoryBackend::virtual_time();
        let _installed = locks.install();
        let payments = Arc::<Payments>::default();
        let (result, ()) = tokio::join!(payments.clone().pay(7, MINUTE), async {
            tokio::time::sleep(MINUTE / 2).await;
            locks.lose("order:7");
        });
        assert!(result.is_ok() && payments.paid.lock().unwrap().contains(&7));
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_charged_while_the_store_is_down() {
        let locks = MemoryBackend::virtual_time();
        let _installed = locks.install();
        locks.fail();
        let spawned = tokio::spawn(async { Arc::<Payments>::default().pay(7, MINUTE).await });
        assert!(matches!(
            spawned.await.unwrap(),
            Err(PaymentError::Lock(LockError::Backend { .. }))
        ));
    }
}
