//! Has the backend connect on the watchdog's runtime before any body depends on a renewal.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::backend::BackendError;
use crate::backend::timed::{TimedBackend, within};
use crate::time::{AtomicTick, Tick, rules};

type Outcome = watch::Receiver<Option<Result<(), BackendError>>>;

pub(super) struct Readiness {
    backend: Arc<TimedBackend>,
    /// When the backend last succeeded. `NEVER` for one that needs no preparing.
    prepared: AtomicTick,
    latest: Mutex<Option<Outcome>>,
}

impl Readiness {
    pub(super) fn new(backend: Arc<TimedBackend>) -> Arc<Self> {
        let prepared =
            if backend.capabilities.prepare_renewals { Tick::LONG_AGO } else { Tick::NEVER };
        Arc::new(Self { backend, prepared: AtomicTick::new(prepared), latest: Mutex::default() })
    }

    pub(super) fn is_due(&self, now: Tick) -> bool {
        now - self.prepared.get() >= rules::PREPARE_EVERY
    }

    pub(super) fn is_ready(&self, now: Tick) -> bool {
        now - self.prepared.get() < rules::PREPARED_FOR
    }

    /// A renewal has failed, so the connection may be gone.
    pub(super) fn doubt(&self) {
        if self.backend.capabilities.prepare_renewals {
            self.prepared.set(Tick::LONG_AGO);
        }
    }

    /// Starts to prepare, unless that is under way, and gives a future of the outcome.
    pub(super) fn prepare(
        self: &Arc<Self>,
        runtime: &Handle,
    ) -> impl Future<Output = Result<(), BackendError>> + use<> {
        let mut latest = self.latest.lock();
        latest.take_if(|outcome| outcome.has_changed().is_err());
        let mut outcome = latest.get_or_insert_with(|| self.spawn(runtime)).clone();
        async move {
            let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            outcome.unwrap_or_else(|| Err(BackendError::new("the backend panicked")))
        }
    }

    fn spawn(self: &Arc<Self>, runtime: &Handle) -> Outcome {
        let (readiness, (report, outcome)) = (Arc::clone(self), watch::channel(None));
        runtime.spawn(async move {
            let Self { backend, prepared, .. } = &*readiness;
            let result = within(backend.timeout, backend.untimed.prepare_renewals()).await;
            if result.is_ok() {
                prepared.set(backend.now());
            }
            report.send_replace(Some(result));
        });
        outcome
    }
}
