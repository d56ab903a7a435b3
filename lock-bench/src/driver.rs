//! Runs callers against one lock implementation for a fixed time.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

/// Connections open and caches fill during this, before the clock starts.
const WARM_UP: Duration = Duration::from_millis(100);

/// One way to take a lock, run a body and release.
pub(crate) trait Lock: Send + Sync + 'static {
    /// Gives what [`Turn::work`] gave.
    fn cycle(&self, turn: Turn) -> impl Future<Output = Option<Instant>> + Send;
}

/// Who calls, and on which keys.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// Each has its own runtime and connections, like a process.
    pub(crate) clients: usize,
    pub(crate) callers: usize,
    pub(crate) one_key: bool,
    /// How many keys each caller goes through before it comes back to its first.
    pub(crate) keys_each: u64,
    pub(crate) padding: &'static str,
    pub(crate) body: Duration,
    /// The longest of the random pauses between one caller's cycles.
    pub(crate) pause: Duration,
    pub(crate) current_thread: bool,
}

impl Shape {
    pub(crate) fn distinct(callers: usize) -> Self {
        Self {
            clients: 1,
            callers,
            one_key: false,
            keys_each: u64::MAX,
            padding: "",
            body: Duration::ZERO,
            pause: Duration::ZERO,
            current_thread: false,
        }
    }

    /// Each caller goes round eight keys.
    pub(crate) fn recurring(callers: usize) -> Self {
        Self { keys_each: 8, ..Self::distinct(callers) }
    }

    /// Four clients with eight callers each.
    pub(crate) fn one_key() -> Self {
        let body = Duration::from_micros(200);
        Self { clients: 4, one_key: true, body, current_thread: true, ..Self::distinct(8) }
    }
}

/// One cycle's key, as its `Display`, and its body.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    number: u64,
    padding: &'static str,
    body: Duration,
}

impl Turn {
    /// Spins, since tokio's timer cannot do 200 µs. Gives the moment of entry if there is a body.
    pub(crate) fn work(self) -> Option<Instant> {
        let entered = (!self.body.is_zero()).then(Instant::now)?;
        while entered.elapsed() < self.body {
            std::hint::spin_loop();
        }
        Some(entered)
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.padding)?;
        self.number.fmt(f)
    }
}

/// What one round measured.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    pub(crate) per_second: f64,
    /// With the warm-up and the cycles under way at the end.
    pub(crate) all_cycles: u64,
    /// Of this process, while the clock ran.
    pub(crate) cpu_per_cycle: Option<Duration>,
    /// On the clients' own threads, so all of them only on a current-thread runtime.
    pub(crate) allocations: u64,
    pub(crate) p99_wait: Option<Duration>,
    /// Only of callers who pause.
    pub(crate) mean_cycle: Option<Duration>,
}

impl Sample {
    pub(crate) fn since(began: Instant, cycles: u64) -> Self {
        Self {
            per_second: cycles as f64 / began.elapsed().as_secs_f64(),
            all_cycles: cycles,
            ..Self::default()
        }
    }
}

#[derive(Default)]
struct Window {
    open: AtomicBool,
    over: AtomicBool,
    counted: AtomicU64,
    all: AtomicU64,
    allocations: AtomicU64,
    busy_micros: AtomicU64,
}

pub(crate) fn runtime(current_thread: bool) -> Runtime {
    let mut builder =
        if current_thread { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.enable_all().build().expect("a tokio runtime")
}

/// Zero without the feature.
fn allocations_in(work: impl FnOnce()) -> u64 {
    cfg_select! {
        feature = "allocations" => allocation_counter::measure(work).count_total,
        _ => {
            work();
            0
        }
    }
}

pub(crate) fn drive<L: Lock>(
    shape: Shape,
    length: Duration,
    connect: &(impl AsyncFn() -> L + Sync),
) -> Sample {
    let (window, connected) = (Arc::new(Window::default()), Barrier::new(shape.clients + 1));
    let client = || {
        let (runtime, mut waits) = (runtime(shape.current_thread), Vec::new());
        let lock = Arc::new(runtime.block_on(connect()));
        connected.wait();
        let callers = (0..shape.callers)
            .map(|_| call_until_over(Arc::clone(&lock), shape, Arc::clone(&window)));
        let allocations = allocations_in(|| {
            waits = runtime.block_on(async { JoinSet::from_iter(callers).join_all().await });
        });
        window.allocations.fetch_add(allocations, Ordering::Relaxed);
        runtime.block_on(async { drop(lock) });
        waits.concat()
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..shape.clients).map(|_| scope.spawn(client)).collect();
        connected.wait();
        std::thread::sleep(WARM_UP);
        let (began, cpu) = (Instant::now(), ProcessTime::now());
        window.open.store(true, Ordering::Relaxed);
        std::thread::sleep(length);
        window.over.store(true, Ordering::Relaxed);
        let (elapsed, cpu) = (began.elapsed(), cpu.elapsed());

        let mut waits: Vec<Duration> =
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect();
        waits.sort_unstable();
        let counted = window.counted.load(Ordering::Relaxed);
        let per_cycle = |total: Duration| total.checked_div(counted as u32);
        let busy = Duration::from_micros(window.busy_micros.load(Ordering::Relaxed));
        Sample {
            per_second: counted as f64 / elapsed.as_secs_f64(),
            all_cycles: window.all.load(Ordering::Relaxed),
            cpu_per_cycle: per_cycle(cpu),
            allocations: window.allocations.load(Ordering::Relaxed),
            mean_cycle: per_cycle(busy).filter(|_| !shape.pause.is_zero()),
            p99_wait: waits.get(waits.len() * 99 / 100).copied(),
        }
    })
}

/// Waits that end after the window closes count too: leaving them out would hide starvation.
async fn call_until_over(lock: Arc<impl Lock>, shape: Shape, window: Arc<Window>) -> Vec<Duration> {
    // Counted, since among thousands of callers two random numbers would now and then be equal.
    static NEXT: AtomicU64 = AtomicU64::new(1_000_000_000_000_000);
    let first = NEXT.fetch_add(1_000_000_000, Ordering::Relaxed);
    let (mut waits, mut counted, mut all) = (Vec::new(), 0, 0);
    let pauses = !shape.pause.is_zero();
    while !window.over.load(Ordering::Relaxed) {
        let turn = Turn {
            number: if shape.one_key { 0 } else { first + all % shape.keys_each },
            padding: shape.padding,
            body: shape.body,
        };
        if pauses {
            tokio::time::sleep(shape.pause.mul_f64(rand::random())).await;
        }
        let asked = (pauses || !shape.body.is_zero()).then(Instant::now);
        let entered = lock.cycle(turn).await;
        all += 1;
        if window.open.load(Ordering::Relaxed) {
            let in_time = !window.over.load(Ordering::Relaxed);
            counted += u64::from(in_time);
            if let Some(asked) = asked.filter(|_| pauses && in_time) {
                window.busy_micros.fetch_add(asked.elapsed().as_micros() as u64, Ordering::Relaxed);
            }
            waits.extend(entered.zip(asked).map(|(entered, asked)| entered - asked));
        }
    }
    window.counted.fetch_add(counted, Ordering::Relaxed);
    window.all.fetch_add(all, Ordering::Relaxed);
    waits
}
