//! Turns tokio's panics about a runtime's missing drivers into errors. It has no other way to ask.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use crate::backend::error::BackendError;

fn lacks(driver: &str) -> BackendError {
    BackendError::refused(format!(
        "locks need a tokio runtime with {driver}: build it with `enable_all()`"
    ))
}

/// Makes sure that this is a tokio runtime with timers.
///
/// # Errors
/// It is not.
pub fn check_timers() -> Result<(), BackendError> {
    catch_unwind(|| drop(tokio::time::sleep(Duration::ZERO))).map_err(|_| lacks("timers"))
}

/// Runs a future that opens a socket.
///
/// # Errors
/// This runtime has no I/O.
pub async fn needing_io<T>(connecting: impl Future<Output = T>) -> Result<T, BackendError> {
    let mut connecting = pin!(connecting);
    poll_fn(|context| match catch_unwind(AssertUnwindSafe(|| connecting.as_mut().poll(context))) {
        Ok(polled) => polled.map(Ok),
        Err(panic) if panic.downcast_ref().is_some_and(|it: &String| it.contains("enable_io")) => {
            Poll::Ready(Err(lacks("I/O")))
        }
        Err(panic) => resume_unwind(panic),
    })
    .await
}
