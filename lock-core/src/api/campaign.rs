//! Leader election: a lock that is stood for again after each loss.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, watch};

use super::request::LockRequest;
use crate::backend::BackendError;
use crate::error::LockError;
use crate::lease::{Lease, OneKey};
use crate::time::rules::Pauses;

/// A standing candidacy for one key. Dropping it resigns.
///
/// It waits in the key's queue, leads while it holds the key, and stands again after a loss or a
/// failure of the store. It resigns when its manager shuts down.
#[must_use = "dropping a campaign resigns"]
pub struct Campaign {
    standing: watch::Receiver<Standing>,
    /// What `changed` has reported so far.
    seen: Mutex<watch::Receiver<Standing>>,
    resign: Arc<Notify>,
}

#[derive(Clone)]
enum Standing {
    Candidate,
    Leader(Lease),
    Over(LockError),
}

impl LockRequest<OneKey> {
    /// Stands for election on this key, with this request's options. Neither `wait` nor the
    /// manager's own `max_hold` applies.
    pub fn campaign(mut self) -> Campaign {
        self.call.stand_for_election();
        let (announce, standing) = watch::channel(Standing::Candidate);
        let resign = Arc::new(Notify::new());
        let manager = Arc::clone(&self.call.manager);
        match self.call.check().and_then(|()| Ok(manager.watchdog.runtime()?)) {
            Ok(runtime) => drop(runtime.spawn(stand(self, announce, Arc::clone(&resign)))),
            Err(error) => drop(announce.send_replace(Standing::Over(error))),
        }
        Campaign { seen: Mutex::new(standing.clone()), standing, resign }
    }
}

impl Campaign {
    /// Whether this candidate leads now, by the local clock.
    pub fn is_leader(&self) -> bool {
        self.lease().is_some()
    }

    /// The present term's lease, with its fencing token, if this candidate leads.
    pub fn lease(&self) -> Option<Lease> {
        match &*self.standing.borrow() {
            Standing::Leader(lease) if lease.is_held() => Some(lease.clone()),
            _ => None,
        }
    }

    /// Waits until a term has begun or ended since the last call, and says whether this candidate
    /// leads now.
    ///
    /// # Errors
    /// The campaign is over: [`LockError::ShuttingDown`] after resigning or a shutdown,
    /// [`LockError::Invalid`], or [`LockError::Backend`] if the backend panicked.
    ///
    /// # Cancel safety
    /// Dropping the future misses no change.
    pub async fn changed(&self) -> Result<bool, LockError> {
        let running = self.seen.lock().await.changed().await.is_ok();
        if let Standing::Over(error) = &*self.standing.borrow() {
            return Err(error.clone());
        }
        if !running {
            return Err(BackendError::new("the backend panicked, or its runtime ended").into());
        }
        Ok(self.is_leader())
    }

    /// Ends the campaign, and waits until a leader's key is released. A candidate's place in the
    /// queue is given up moments later.
    ///
    /// # Cancel safety
    /// Once polled, the campaign ends even if the future is dropped.
    pub async fn resign(&self) {
        self.resign.notify_one();
        let mut standing = self.standing.clone();
        while standing.changed().await.is_ok() {}
    }
}

async fn stand(request: LockRequest, announce: watch::Sender<Standing>, resign: Arc<Notify>) {
    let over = || {
        Standing::Over(
            request.call.options.describe(LockError::shutting_down(&request.call.keys[0])),
        )
    };
    let mut pauses = Pauses::patient();
    let mut pause = Duration::ZERO;
    let end = loop {
        let election = async {
            tokio::time::sleep(pause).await;
            request.clone().acquire().await
        };
        let guard = tokio::select! {
            biased;
            () = resign.notified() => break over(),
            elected = election => match elected {
                Ok(guard) => guard,
                Err(LockError::Backend { source: error, .. }) => {
                    tracing::warn!(%error, "lock campaign cannot reach its store; standing again");
                    pause = pauses.next();
                    continue;
                }
                Err(error) => break Standing::Over(error),
            },
        };
        (pauses, pause) = (Pauses::patient(), Duration::ZERO);
        announce.send_replace(Standing::Leader(guard.lease()));
        let next = tokio::select! {
            biased;
            () = resign.notified() => over(),
            () = request.call.manager.calls.closed() => over(),
            _ = guard.lost() => Standing::Candidate,
        };
        // Leadership ends here, before the key is free for anyone else.
        announce.send_replace(next.clone());
        let _ = guard.release().await;
        if matches!(next, Standing::Over(_)) {
            return;
        }
    };
    announce.send_replace(end);
}

impl Drop for Campaign {
    fn drop(&mut self) {
        self.resign.notify_one();
    }
}

impl fmt::Debug for Campaign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Campaign").field("leader", &self.is_leader()).finish_non_exhaustive()
    }
}
