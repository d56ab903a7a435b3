//! One thread for each manager, which renews leases, ends those that lapse, and releases what
//! callers dropped. Nothing here depends on a caller's runtime.

mod exit;
mod release;
mod renewal;
mod schedule;

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinSet;

pub(crate) use self::release::Leftover;
use self::schedule::Schedule;
use crate::backend::{BackendError, Doubt, Holders, KeyFilter};
use crate::clock::{Clock, Tick};
use crate::gate::Gate;
use crate::hold::Hold;
use crate::store::{Store, within};
use crate::timing;

/// Renewals start in rounds of about this many holds, which bounds the memory of a burst.
const ROUND: usize = 256;

/// The longest that one round holds up the next, since a dead shard must not stall the rest.
const ROUND_PAUSE: Duration = Duration::from_millis(10);

/// The manager's end of the watchdog. The thread starts on first use and ends after this drops.
pub(crate) struct Watchdog {
    shared: Arc<Shared>,
    runtime: OnceLock<Result<Handle, BackendError>>,
}

struct Shared {
    store: Store,
    schedule: Schedule,
    /// The calls, guards and first release attempts that shutdown waits for.
    calls: Gate,
    /// The clean-up that the thread finishes before it ends. Closed when the manager is gone.
    chores: Gate,
}

impl Watchdog {
    pub(crate) fn new(store: Store) -> Self {
        let patrol = if store.capabilities.patrol { timing::PATROL } else { Duration::MAX };
        let shared = Shared {
            store,
            schedule: Schedule::new(patrol),
            calls: Gate::default(),
            chores: Gate::default(),
        };
        Self { shared: Arc::new(shared), runtime: OnceLock::new() }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.shared.store
    }

    pub(crate) fn calls(&self) -> &Gate {
        &self.shared.calls
    }

    /// The watchdog's runtime, started if need be.
    pub(crate) fn runtime(&self) -> Result<&Handle, BackendError> {
        self.store().check_process()?;
        let started = self.runtime.get_or_init(|| {
            start(Arc::clone(&self.shared)).map_err(|error| {
                BackendError::refused(format!("the watchdog could not start: {error}"))
            })
        });
        started.as_ref().map_err(BackendError::clone)
    }

    /// Puts a hold on the schedule, or moves it there. `as_of` is when the store last vouched for it.
    pub(crate) fn watch(&self, hold: &Arc<Hold>, as_of: Tick) {
        self.shared.schedule.place(hold, as_of);
    }

    pub(crate) fn unwatch(&self, hold: &Arc<Hold>, timer: Tick) {
        self.shared.schedule.remove(hold, timer);
    }

    /// Renews a hold now, from the caller's task.
    pub(crate) async fn top_up(&self, hold: &Hold) -> Result<(), BackendError> {
        let renewal = async {
            let store = self.store();
            while renewal::renew(store, hold, &hold.extra_round()).await.is_none()
                && hold.loss(store.now()).is_none()
            {}
            Ok(())
        };
        within(self.store().timeout, Box::pin(renewal)).await
    }

    /// Releases a key in the background.
    pub(crate) fn clear_away(&self, leftover: Leftover) {
        let Ok(runtime) = self.runtime() else { return };
        let chore = Counted::new(&self.shared, |shared| &shared.chores);
        let awaited = (!leftover.is_released()).then(|| {
            let on_own_thread = self.store().clock == Clock::Real;
            (
                Counted::new(&self.shared, |shared| &shared.calls),
                on_own_thread.then(exit::delay_exit),
            )
        });
        runtime.spawn(async move { leftover.clear_away(&chore.shared.store, awaited).await });
    }
}

impl Holders for Shared {
    fn doubt(&self, doubt: Doubt, keys: &KeyFilter) {
        if self.store.check_process().is_ok() {
            self.schedule.doubt(doubt, keys, self.store.now());
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.shared.chores.close();
    }
}

/// Background work that is inside a gate until dropped.
struct Counted {
    shared: Arc<Shared>,
    gate: fn(&Shared) -> &Gate,
}

impl Counted {
    fn new(shared: &Arc<Shared>, gate: fn(&Shared) -> &Gate) -> Self {
        gate(shared).enter();
        Self { shared: Arc::clone(shared), gate }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        (self.gate)(&self.shared).leave();
    }
}

fn start(shared: Arc<Shared>) -> Result<Handle, Box<dyn std::error::Error>> {
    // Subscribed before any lock is granted, so that no doubt about one is missed.
    shared.store.notices.subscribe(Arc::downgrade(&shared) as _);
    shared.store.origin();
    if shared.store.clock == Clock::Virtual {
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
    let Shared { store, schedule, chores, .. } = &*shared;
    // Each renewal is a task, so a backend that panics cannot keep a lapsed body running.
    let mut renewals = JoinSet::new();
    loop {
        let now = store.now();
        let due = schedule.take_due(now, ROUND);
        let more_due = due.len() >= ROUND;
        for hold in due {
            if let Some(round) = hold.loss(now).map_or_else(|| hold.begin_round(now), |_| None) {
                let (shared, hold) = (Arc::clone(&shared), Arc::clone(&hold));
                renewals.spawn(async move {
                    if let Some(sent) = renewal::renew(&shared.store, &hold, &round).await {
                        hold.end_round(&round, sent);
                    }
                    shared.schedule.place(&hold, shared.store.now());
                });
            }
            schedule.place(&hold, now);
        }
        if schedule.take_patrol(now) {
            let shared = Arc::clone(&shared);
            tokio::spawn(async move {
                let patrol = async {
                    shared.store.backend.patrol().await;
                    Ok(())
                };
                within(shared.store.timeout, Box::pin(patrol)).await
            });
        }
        if more_due {
            let catch_up = async {
                while renewals.len() > ROUND {
                    renewals.join_next().await;
                }
            };
            let _ = tokio::time::timeout(ROUND_PAUSE, catch_up).await;
            continue;
        }
        tokio::select! {
            biased;
            () = chores.closed() => return chores.drained_to(0).await,
            () = schedule.alarm(store.clock) => {}
            () = reap(&mut renewals) => {}
        }
    }
}

async fn reap(tasks: &mut JoinSet<()>) {
    while tasks.join_next().await.is_some() {}
    std::future::pending().await
}
