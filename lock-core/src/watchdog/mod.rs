//! One thread for each manager, which renews leases, ends those that lapse, and releases what
//! callers dropped. Nothing here depends on a caller's runtime.

mod exit;
mod readiness;
mod release;
mod renewal;
mod schedule;
mod waves;

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use self::readiness::Readiness;
pub(crate) use self::release::PendingRelease;
use self::schedule::Schedule;
use self::waves::{WAVE, Waves};
use crate::backend::timed::{TimedBackend, within};
use crate::backend::{BackendError, Doubt, Holders, KeyFilter, check_timers};
use crate::lease::{Hold, RenewalRound};
use crate::sync::{Entered, InFlight};
use crate::time::{Clock, Tick, rules};

/// The most repeated releases under way at once, so that clean-up never crowds out a renewal.
const RETRIES_AT_ONCE: usize = 2048;

/// The manager's end of the watchdog. The thread starts on first use and ends after this drops.
pub(crate) struct Watchdog {
    shared: Arc<Shared>,
    /// The manager's count. A shutdown waits for the first attempt at each release.
    calls: InFlight,
    started: OnceLock<Result<Started, BackendError>>,
}

struct Started {
    runtime: Handle,
    /// The thread spawns its own chores. From another, that costs a system call, and memory that
    /// one thread takes and the other frees.
    inbox: UnboundedSender<(PendingRelease, Option<Awaited>)>,
}

/// Keeps a shutdown, and the exit of the thread that let go, waiting for a release's first attempt.
type Awaited = (Entered, Option<mpsc::Sender<()>>);

/// What the thread works on.
struct Shared {
    backend: Arc<TimedBackend>,
    schedule: Schedule,
    /// The clean-up that the thread finishes before it ends. Closed when the manager is gone.
    chores: InFlight,
    retries: Semaphore,
    readiness: Arc<Readiness>,
    long_hold: Duration,
}

impl Watchdog {
    pub(crate) fn new(backend: Arc<TimedBackend>, calls: InFlight, long_hold: Duration) -> Self {
        let patrol = if backend.capabilities.patrol { rules::PATROL } else { Duration::MAX };
        let readiness = Readiness::new(Arc::clone(&backend));
        let shared = Shared {
            backend,
            schedule: Schedule::new(patrol),
            chores: InFlight::default(),
            readiness,
            long_hold,
            retries: Semaphore::new(RETRIES_AT_ONCE),
        };
        Self { shared: Arc::new(shared), calls, started: OnceLock::new() }
    }

    /// The watchdog's runtime, started if need be.
    pub(crate) fn runtime(&self) -> Result<&Handle, BackendError> {
        Ok(&self.started()?.runtime)
    }

    fn started(&self) -> Result<&Started, BackendError> {
        self.shared.backend.check_process()?;
        let started = self.started.get_or_init(|| {
            start(Arc::clone(&self.shared))
                .map(|runtime| Started::on(runtime, Arc::clone(&self.shared)))
                .map_err(|error| {
                    BackendError::refused(format!("the watchdog could not start: {error}"))
                })
        });
        started.as_ref().map_err(BackendError::clone)
    }

    /// Whether a call can be served. The caller's runtime is examined only now and then.
    pub(crate) fn admit(&self, now: Tick) -> Result<(), BackendError> {
        self.runtime()?;
        if self.shared.readiness.is_due(now) { check_timers() } else { Ok(()) }
    }

    /// Has the watchdog's connection opened or checked in the background, if that is due.
    pub(crate) fn keep_ready(&self, now: Tick) {
        if self.shared.readiness.is_due(now)
            && let Ok(runtime) = self.runtime()
        {
            drop(self.shared.readiness.prepare(runtime));
        }
    }

    /// Whether a lease that starts now can be renewed without a new connection.
    pub(crate) fn is_ready(&self, now: Tick) -> bool {
        self.shared.readiness.is_ready(now)
    }

    pub(crate) async fn get_ready(&self, patience: Duration) -> Result<(), BackendError> {
        within(patience, Box::pin(self.shared.readiness.prepare(self.runtime()?))).await
    }

    /// Puts a hold on the schedule, or moves it there. `as_of` is when the store last vouched for it.
    pub(crate) fn watch(&self, hold: &Arc<Hold>, as_of: Tick) {
        self.shared.schedule.place(hold, as_of);
    }

    pub(crate) fn unwatch(&self, hold: &Arc<Hold>, timer: Tick) {
        self.shared.schedule.remove(hold, timer);
    }

    pub(crate) fn watches(&self, key: &str) -> bool {
        self.shared.schedule.has(key)
    }

    /// Renews a hold now, from the caller's task.
    pub(crate) async fn top_up(&self, hold: &Hold) -> Result<(), BackendError> {
        let backend = &*self.shared.backend;
        let renewal = async {
            while renewal::renew(backend, &self.shared.readiness, hold, &hold.extra_round())
                .await
                .is_none()
                && hold.loss(backend.now()).is_none()
            {}
            Ok(())
        };
        within(backend.timeout, Box::pin(renewal)).await
    }

    /// Releases a key in the background.
    pub(crate) fn clear_away(&self, pending: PendingRelease) {
        let Ok(Started { inbox, .. }) = self.started() else { return };
        let awaited = (!pending.is_released()).then(|| {
            let on_own_thread = self.shared.backend.clock == Clock::Real;
            (self.calls.enter(), on_own_thread.then(exit::delay_exit).flatten())
        });
        let _ = inbox.send((pending, awaited));
    }
}

impl Started {
    fn on(runtime: Handle, shared: Arc<Shared>) -> Self {
        let (inbox, mut arrivals) = unbounded_channel();
        // The thread outlasts the manager until all that was sent has been counted.
        let reading = shared.chores.enter();
        runtime.spawn(async move {
            let mut burst = Vec::new();
            while arrivals.recv_many(&mut burst, WAVE).await > 0 {
                for (pending, awaited) in burst.drain(..) {
                    tokio::spawn(Arc::clone(&shared).clear_away(pending, awaited));
                }
            }
            drop(reading);
        });
        Self { runtime, inbox }
    }
}

impl Shared {
    /// Drops `awaited` once the release has been tried, whatever came of it.
    fn clear_away(
        self: Arc<Self>,
        mut pending: PendingRelease,
        awaited: Option<Awaited>,
    ) -> impl Future<Output = ()> {
        let chore = self.chores.enter();
        async move {
            let backend = &*self.backend;
            // Whatever broke the caller's connection may have broken the watchdog's too.
            if pending.has_failed() && backend.capabilities.prepare_renewals {
                let check = self.readiness.prepare(&Handle::current());
                let _ = Box::pin(within(backend.patience, check)).await;
            }
            let began = backend.now();
            if !pending.is_released() {
                pending.release(backend, began, backend.patience).await;
            }
            drop(awaited);
            if pending.needs_clearing() {
                // Boxed, to keep the usual task small.
                Box::pin(pending.persist(backend, &self.retries, began)).await;
            }
            drop(chore);
        }
    }

    async fn renew(self: Arc<Self>, hold: Arc<Hold>, round: RenewalRound) -> bool {
        let sent = renewal::renew(&self.backend, &self.readiness, &hold, &round).await;
        sent.inspect(|&sent| hold.end_round(&round, sent));
        let now = self.backend.now();
        self.schedule.place(&hold, now);
        hold.report_if_long(self.long_hold, now);
        sent.is_some()
    }
}

impl Holders for Shared {
    fn doubt(&self, doubt: Doubt, keys: &KeyFilter) {
        if self.backend.check_process().is_ok() {
            self.schedule.doubt(doubt, keys, self.backend.now());
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.shared.chores.close();
    }
}

fn start(shared: Arc<Shared>) -> Result<Handle, Box<dyn std::error::Error>> {
    // Subscribed before any lock is granted, so that no doubt about one is missed.
    shared.backend.notices.subscribe(Arc::downgrade(&shared) as _);
    shared.backend.origin();
    if shared.backend.clock == Clock::Virtual {
        let runtime = Handle::try_current()?;
        runtime.spawn(run(shared));
        return Ok(runtime);
    }
    let (report, started) = mpsc::channel();
    std::thread::Builder::new().name("lock-watchdog".to_owned()).spawn(move || {
        match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = report.send(Ok(runtime.handle().clone()));
                runtime.block_on(run(shared));
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    Ok(started.recv()??)
}

async fn run(shared: Arc<Shared>) {
    let Shared { backend, schedule, chores, .. } = &*shared;
    let mut waves = Waves::new();
    loop {
        let now = backend.now();
        let due = schedule.take_due(now, WAVE);
        let more_due = due.len() >= WAVE;
        for hold in due {
            if let Some(round) = hold.loss(now).map_or_else(|| hold.begin_round(now), |_| None) {
                waves.add(Arc::clone(&hold), round, now);
            }
            schedule.place(&hold, now);
        }
        waves.start(now, |hold, round| Arc::clone(&shared).renew(hold, round));
        if schedule.take_patrol(now) {
            let shared = Arc::clone(&shared);
            tokio::spawn(async move {
                let patrol = async {
                    shared.backend.untimed.patrol().await;
                    Ok(())
                };
                within(shared.backend.timeout, Box::pin(patrol)).await
            });
        }
        if more_due {
            tokio::task::yield_now().await;
            continue;
        }
        tokio::select! {
            biased;
            () = chores.closed() => return chores.drained_to(0).await,
            () = schedule.alarm(backend.clock) => {}
            () = waves.ready(backend.clock) => {}
        }
    }
}
