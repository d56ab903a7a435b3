//! Repeating what another fault may be in the way of.

use std::time::Duration;

use crate::clock::Time;

const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);

/// Repeats `attempt` until it works, its error is not one that `may_pass`, or time is up.
pub(crate) async fn retry<T, E>(
    may_pass: impl Fn(&E) -> bool,
    attempt: impl AsyncFn() -> Result<T, E>,
) -> Result<T, E> {
    let limit = Time::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(error) if may_pass(&error) && Time::now() < limit => {
                tokio::time::sleep(PAUSE).await
            }
            outcome => return outcome,
        }
    }
}

/// Like [`retry`], for any error.
pub(crate) async fn insist<T, E>(attempt: impl AsyncFn() -> Result<T, E>) -> Result<T, E> {
    retry(|_| true, attempt).await
}
