//! Lets a plain thread wait for a call.

use std::sync::mpsc;

use super::manager_state::ManagerState;
use crate::backend::BackendError;

/// Runs `work` on the watchdog's runtime while this thread waits.
pub(crate) fn block_on<T: Send + 'static>(
    manager: &ManagerState,
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, BackendError> {
    if manager.backend.capabilities.virtual_time {
        return Err(BackendError::refused("a blocking call cannot wait on virtual time"));
    }
    let (sender, result) = mpsc::channel();
    manager.watchdog.runtime()?.spawn(async move { sender.send(work.await).is_ok() });
    result.recv().map_err(|_| BackendError::new("the backend panicked"))
}
