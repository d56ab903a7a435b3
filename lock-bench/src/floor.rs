//! How far the library could go: the bare client, with the least that our promises add to a call.
//!
//! It renews nothing, and has no options, retries, routing, re-entry, spans or metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crc::{CRC_16_XMODEM, Crc, Table};
use lock_core::backend::uptime;
use parking_lot::Mutex;

use crate::bare::{Bare, Call};
use crate::driver::{Lock, Turn};

static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

const TTL: Duration = Duration::from_secs(30);

static WORKERS: AtomicUsize = AtomicUsize::new(0);
thread_local!(static WORKER: usize = WORKERS.fetch_add(1, Ordering::Relaxed));

/// When a lease ends, which its holder and a watchdog must both see.
type Lease = Arc<Mutex<Duration>>;

#[derive(Default)]
#[repr(align(128))]
struct Schedule(Mutex<BTreeMap<(Duration, usize), Lease>>);

pub(crate) struct Floor {
    bare: Bare,
    /// One for each worker.
    schedules: [Schedule; 16],
    /// What a shutdown would wait for.
    calls: Box<AtomicUsize>,
}

impl Floor {
    pub(crate) async fn connect(url: &str, callers: usize) -> Self {
        let bare = Bare::connect(url, callers).await;
        Self { bare, schedules: Default::default(), calls: Box::default() }
    }

    /// The backend trait boxes each call.
    async fn call(&self, call: Call) -> Call {
        std::hint::black_box(Box::pin(self.bare.call(call))).await
    }
}

impl Lock for Floor {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        self.calls.fetch_add(1, Ordering::SeqCst);
        let (call, sent) = (Call::acquire(turn), uptime());
        // The stored format names a key's queue after its slot.
        std::hint::black_box(CRC.checksum(call.key.as_bytes()));
        let call = self.call(call).await;

        let lease = Arc::new(Mutex::new(sent + TTL));
        let place = (sent + TTL / 3, Arc::as_ptr(&lease).addr());
        let Schedule(schedule) = &self.schedules[WORKER.with(|it| it % self.schedules.len())];
        schedule.lock().insert(place, Arc::clone(&lease));

        assert!(uptime() < *lease.lock());
        let entered = turn.work();
        assert!(uptime() < *lease.lock());

        schedule.lock().remove(&place);
        self.call(call.release()).await;
        self.calls.fetch_sub(1, Ordering::SeqCst);
        entered
    }
}
