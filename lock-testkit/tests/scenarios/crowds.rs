//! Many distant processes on one key.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lock_core::{Lease, LockManager};
use tokio::sync::{Barrier, Semaphore};
use tokio::time::sleep;

use crate::scenarios::steps::*;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Writers,
    Readers,
    PermitHolders,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arrival {
    Staggered,
    AtOnce,
}

/// Waits until the lease has been renewed.
async fn renewal(lease: &Lease) {
    let end = || Instant::now() + lease.remaining();
    let first = end();
    while end() < first + Duration::from_millis(500) {
        sleep(Duration::from_millis(50)).await;
    }
}

/// Queues a crowd behind a distant holder, and releases. Gives the queue and the order it stood in.
#[must_use]
pub(crate) async fn serve(
    clients: &[LockManager],
    near: &LockManager,
    kind: Kind,
    arrival: Arrival,
) -> (Queue, Vec<usize>) {
    let size = clients.len();
    let holder = [clients[0].lock("k").ttl(SHORT * 2).acquire().await.unwrap()];

    let room = match kind {
        Kind::Writers => 1,
        Kind::PermitHolders => size / 2,
        Kind::Readers => size,
    };
    let (seats, full) = (Arc::new(Semaphore::new(room)), Arc::new(Barrier::new(room)));
    let mut queue = Queue::default();
    for locks in clients {
        let request = match kind {
            Kind::Writers => locks.lock("k"),
            Kind::PermitHolders => locks.lock("k").ttl(SHORT * 2).permits(room as u32),
            Kind::Readers => locks.lock("k").ttl(SHORT * 2).shared(),
        };
        let (seats, full) = (Arc::clone(&seats), Arc::clone(&full));
        queue.add_with(request, move |lease| async move {
            let _seat = seats.try_acquire().expect("too many bodies at once");
            if room > 1 {
                // Holders that share the key all renew it, beside any who still wait.
                tokio::join!(full.wait(), renewal(&lease));
            } else {
                sleep(Duration::from_millis(5)).await;
            }
        });
        if arrival == Arrival::Staggered {
            assert!(queue.order(near).await.is_sorted(), "the order changed");
        }
    }
    let order = queue.order(near).await;

    // Long enough for each place to be kept several times.
    keep(&holder, Duration::from_millis(3500)).await;
    assert_eq!(queue.order(near).await, order);
    let [holder] = holder;
    holder.release().await.unwrap();
    (queue, order)
}
