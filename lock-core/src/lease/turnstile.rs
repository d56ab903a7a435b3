//! Where nested calls that run side by side take turns on one key.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, watch};

/// A shared call takes one seat, and any other call takes them all.
const SEATS: u64 = u32::MAX as u64;

/// Not a semaphore, whose first waiter would hoard the seats that a reader inside needs in order
/// to upgrade, and so to finish.
#[derive(Default)]
pub(crate) struct Turnstile {
    /// Keeps those outside in arrival order.
    line: Mutex<()>,
    taken: watch::Sender<u64>,
}

/// By key, where the calls that are nested directly in one holder take turns.
#[derive(Default)]
pub(super) struct Turnstiles(HashMap<String, Arc<Turnstile>>);

impl Turnstiles {
    pub(super) fn of(&mut self, key: &str) -> Arc<Turnstile> {
        Arc::clone(self.0.entry(key.to_owned()).or_default())
    }
}

/// Frees its seats when dropped.
pub(crate) struct Pass {
    turnstile: Arc<Turnstile>,
    seats: u64,
}

impl Turnstile {
    pub(crate) async fn enter(self: &Arc<Self>, shared: bool) -> Pass {
        let _first_in_line = self.line.lock().await;
        self.take(if shared { 1 } else { SEATS }).await
    }

    /// Waits until a reader that is inside is alone there.
    pub(crate) async fn upgrade(self: &Arc<Self>) -> Pass {
        self.take(SEATS - 1).await
    }

    async fn take(self: &Arc<Self>, seats: u64) -> Pass {
        let mut changes = self.taken.subscribe();
        let sit = |taken: &mut u64| {
            let fits = *taken + seats <= SEATS;
            *taken += if fits { seats } else { 0 };
            fits
        };
        while !self.taken.send_if_modified(sit) {
            // The sender is in `self`, so this cannot fail.
            let _ = changes.changed().await;
        }
        Pass { turnstile: Arc::clone(self), seats }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.turnstile.taken.send_modify(|taken| *taken -= self.seats);
    }
}
