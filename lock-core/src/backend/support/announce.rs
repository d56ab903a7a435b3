//! The last step of a forced release.

use std::time::Duration;

use crate::backend::error::BackendError;
use crate::backend::timed::within;

const PATIENCE: Duration = Duration::from_secs(2);

/// Gives `telling` a moment to store the monitor's [`announcement`] of a forced release. The release
/// stands whatever comes of that: holders also hear of it at their next renewal.
///
/// [`announcement`]: crate::backend::monitor::Monitor::announcement
pub async fn announce(telling: impl Future<Output = Result<(), BackendError>>) {
    if let Err(error) = within(PATIENCE, telling).await {
        tracing::debug!(%error, "could not announce a forced release");
    }
}
