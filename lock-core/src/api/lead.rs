//! A leader's work, run for each term.

use tokio::sync::oneshot;

use super::request::LockRequest;
use crate::call::OnLost;
use crate::error::LockError;
use crate::lease::{Lease, OneKey};
use crate::time::rules::Pauses;

impl LockRequest<OneKey> {
    /// Stands for election, and runs `body` for each term. It gives the value of a body that ends
    /// within its term. After a loss or a failure of the store, it stands again.
    ///
    /// At a shutdown the body is dropped, and only then is the key released. With
    /// [`OnLost::Finish`] it is never dropped, and must itself watch [`Lease::lost`] and
    /// [`Lease::stop_requested`]. Neither `wait` nor the manager's own `max_hold` applies.
    ///
    /// # Errors
    /// [`LockError::ShuttingDown`], [`LockError::Invalid`] or [`LockError::Deadlock`].
    ///
    /// # Cancel safety
    /// Dropping the future drops the body, and then frees the key or the place in the queue.
    pub async fn lead<Body: Future>(
        self,
        mut body: impl FnMut(Lease) -> Body,
    ) -> Result<Body::Output, LockError> {
        let mut call = self.call;
        call.stand_for_election();
        let (stops, mut pauses) = (call.on_lost != Some(OnLost::Finish), Pauses::patient());
        loop {
            let (report, mut loss) = oneshot::channel();
            let section = match call.clone().enter().await {
                Ok(section) => section.reporting_to(report),
                Err(LockError::Backend { source: error, .. }) => {
                    tracing::warn!(%error, "a candidate cannot reach its lock store; standing again");
                    tokio::time::sleep(pauses.next()).await;
                    continue;
                }
                Err(error) => return Err(error),
            };
            pauses = Pauses::patient();
            let work = body(section.lease());
            let term = async {
                tokio::select! {
                    biased;
                    value = work => Some(value),
                    () = call.manager.calls.closed(), if stops => None,
                }
            };
            match section.run(term).await {
                Ok(Some(value)) if loss.try_recv().is_err() => return Ok(value),
                Ok(None) => {
                    return Err(call.options.describe(LockError::shutting_down(&call.keys[0])));
                }
                Ok(Some(_)) | Err(_) => {}
            }
        }
    }
}
