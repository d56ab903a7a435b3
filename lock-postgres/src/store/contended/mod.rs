//! Calls that need the admission rule. Those on one key go to one worker, which applies them together.

mod decision;
mod job;
mod state;
mod swap;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use lock_core::{BackendError, LockInfo};

use self::decision::Draft;
use self::job::Job;
pub(crate) use self::job::Reach;
pub(crate) use self::state::ContendedKeys;
use self::swap::{KeyRequest, Load};
use self::worker::Worker;
use super::record::Record;
use crate::server::pool::USUAL_PATIENCE;

impl ContendedKeys {
    pub(crate) async fn submit<Answer: Send + Sync + 'static>(
        self: &Arc<Self>,
        key: &str,
        patience: Duration,
        reach: Reach,
        apply: impl Fn(&mut Draft<'_>) -> Answer + Send + Sync + 'static,
    ) -> Result<Answer, BackendError> {
        let (job, answer) = Job::new(reach, patience, apply);
        if let Some((key, inbox)) = self.post(key, job) {
            tokio::spawn(Worker::new(Arc::clone(self), key, inbox).run());
        }
        answer
            .await
            .map_err(|_| BackendError::new("the runtime that carried the call has ended"))?
    }

    pub(crate) async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        let load = Load(KeyRequest { key: key.into(), patience: USUAL_PATIENCE });
        let snapshot = self.loads.call(load).await?;
        Ok(Record::read(&snapshot.columns)?.state.inspect(key, snapshot.now))
    }
}
