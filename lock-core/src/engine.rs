//! What a manager's clones, calls and guards share.

use std::sync::mpsc;
use std::time::Duration;

use crate::backend::BackendError;
use crate::store::Store;
use crate::watchdog::Watchdog;

pub(crate) struct Engine {
    pub(crate) watchdog: Watchdog,
    pub(crate) settings: Settings,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) ttl: Duration,
    pub(crate) wait: Duration,
    pub(crate) store_timeout: Duration,
    pub(crate) trace_keys: bool,
}

impl Engine {
    pub(crate) fn store(&self) -> &Store {
        self.watchdog.store()
    }

    /// Runs `work` on the watchdog's runtime while this thread waits.
    pub(crate) fn block_on<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, BackendError> {
        if self.store().capabilities.virtual_time {
            return Err(BackendError::refused("a blocking call cannot wait on virtual time"));
        }
        let (sender, result) = mpsc::channel();
        self.watchdog.runtime()?.spawn(async move { sender.send(work.await).is_ok() });
        result.recv().map_err(|_| BackendError::new("the backend panicked"))
    }
}
